// A field is named to Python by its label: the member's extensions, a slash, and bale's remark.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include <unordered_map>

#include "formats/webdataset/tar.h"
#include "python/support.h"

namespace bale::python {
namespace {

nb::object text_of(std::string_view name) {
  return own(PyUnicode_DecodeUTF8(name.data(), Py_ssize_t(name.size()), "surrogateescape"));
}

std::string& label_of(const tar::Member& member, std::string& room) {
  return room.assign(member.field()).append("/").append(member.remark);
}

// The key, and each field's label, start and end.
nb::tuple record_members(nb::handle data, uint64_t start, uint64_t end) {
  const Buffer buffer(data);
  nb::object key = nb::none();
  nb::list fields;
  std::string label;
  tar::for_each_field(buffer.slice({start, end}), [&](const tar::Member& member, Extent value) {
    if (key.is_none()) key = text_of(member.key());
    fields.append(nb::make_tuple(name_to_str(label_of(member, label)), start + value.start, start + value.end));
  });
  return nb::make_tuple(key, fields);
}

// The keys, the labels, and for each field of each record its row, the number of its label, its start and its end.
nb::tuple all_members(nb::handle data, nb::handle records) {
  const Buffer buffer(data);
  const auto extents = extents_of(records);
  std::vector<std::string> keys(extents.size());
  std::unordered_map<std::string, uint64_t> numbers;
  std::vector<Extent> pairs;
  {
    const ReleaseGilFor work(tar::kBlockSize * extents.size());
    std::string label;
    for (size_t row = 0; const Extent record : extents) {
      tar::for_each_field(buffer.slice(record), [&](const tar::Member& member, Extent value) {
        keys[row] = member.key();
        const uint64_t number = numbers.try_emplace(label_of(member, label), numbers.size()).first->second;
        pairs.insert(pairs.end(), {{row, number}, {record.start + value.start, record.start + value.end}});
      });
      ++row;
    }
  }
  nb::list key_list;
  for (const std::string& key : keys) key_list.append(text_of(key));
  const nb::object labels = new_list(numbers.size());
  for (const auto& [label, number] : numbers) put(labels, number, name_to_str(label));
  return nb::make_tuple(key_list, labels, extents_to_array(pairs).attr("reshape")(-1, 4));
}

// Each field is its extensions, its remark and its data.
nb::object write_record(std::string_view key, const nb::list& fields) {
  const auto data_of = [](nb::handle field) { return bytes_of(nb::cast<nb::bytes>(field[2])); };
  const auto text_at = [](nb::handle field, int at) { return nb::cast<std::string_view>(field[at]); };
  size_t size = 0;
  for (const nb::handle field : fields)
    size += tar::size_of_member(key.size() + 1 + text_at(field, 0).size(), data_of(field).size());
  nb::object record = new_bytes(size);
  uint8_t* to = bytes_data(record);
  std::memset(to, 0, size);
  std::string name;
  for (const nb::handle field : fields)
    to = tar::write_member(name.assign(key).append(".").append(text_at(field, 0)), text_at(field, 1), data_of(field),
                           to);
  return record;
}

nb::tuple scan(tar::Scanner& scanner, nb::handle data) {
  const Buffer buffer(data);
  std::vector<Extent> records;
  tar::Found found;
  {
    const ReleaseGilFor work(buffer.bytes().size() / 16);
    found = scanner.scan(buffer.bytes(), records);
  }
  return nb::make_tuple(extents_to_array(records), int(found));
}

nb::object open_record(const tar::Scanner& scanner) {
  return scanner.open ? nb::object(nb::make_tuple(scanner.open->start, scanner.open->end)) : nb::none();
}

}  // namespace

void bind_tar_members(nb::module_& module) {
  nb::class_<tar::Scanner>(module, "TarScanner")
      .def("__init__", [](tar::Scanner* self, uint64_t position) { (new (self) tar::Scanner())->position = position; })
      .def("scan", scan)
      .def("continue_at", &tar::Scanner::continue_at)
      .def_ro("position", &tar::Scanner::position)
      .def_ro("wanted", &tar::Scanner::wanted)
      .def_prop_ro("open_record", open_record)
      .def_prop_ro("stray", [](const tar::Scanner& scanner) { return text_of(scanner.stray); })
      .def_prop_ro("link", [](const tar::Scanner& scanner) { return text_of(scanner.link); })
      .def_prop_ro("without_extension", [](const tar::Scanner& scanner) { return text_of(scanner.without_extension); });
  module.def("tar_record_members", record_members);
  module.def("tar_all_members", all_members);
  module.def("tar_write_record", write_record);
  module.def("tar_find_header", [](nb::handle data) { return tar::find_header(Buffer(data).bytes()); });
}

}  // namespace bale::python
