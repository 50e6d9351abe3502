// JSON into Python objects: one value, or many as columns. And the lines or items that hold the values.
#include "base/utf8.h"
#include "formats/json/json_columns.h"
#include "python/columns.h"

namespace bale::python {
namespace {

using json::Type;

nb::object value_of(json::Reader& reader, int depth) {
  const auto [type, word, text] = reader.next();
  switch (type) {
    case Type::Null: return nb::none();
    case Type::Bool: return nb::bool_(word != 0);
    case Type::Integer: return own(PyLong_FromLongLong(int64_t(word)));
    case Type::Float: return own(PyFloat_FromDouble(std::bit_cast<double>(word)));
    case Type::Text: return new_text(text);
    case Type::List: {
      nb::object list = new_list(0);
      reader.items(depth, [&] { check(PyList_Append(list.ptr(), value_of(reader, depth + 1).ptr())); });
      return list;
    }
    case Type::Dict: break;
  }
  nb::object dict = own(PyDict_New());
  reader.pairs(depth, [&](std::string_view key) {
    const nb::object name = name_to_str(key);
    if (!PyUnicode_IS_COMPACT_ASCII(name.ptr()) && !is_utf8(as_bytes(key))) json::not_plain();
    put(dict, name, value_of(reader, depth + 1));
  });
  return dict;
}

class JsonDecoder {
 public:
  explicit JsonDecoder(nb::object parse_any) : parse_any_(std::move(parse_any)) {}

  nb::object record(nb::handle data, uint64_t start, uint64_t end) const {
    const Buffer buffer(data);
    const Bytes text = buffer.slice({start, end});
    try {
      Arena arena;
      json::Reader reader(text, arena);
      nb::object value = value_of(reader, 0);
      reader.expect_end();
      return value;
    } catch (const json::NotPlain&) {
      return call(parse_any_, new_bytes(text));
    } catch (const Error&) {
      return call(parse_any_, new_bytes(text));
    }
  }

  // None unless every value is plain.
  nb::object columns(const nb::list& blocks, nb::handle order) const try {
    const Payloads payloads(blocks, order);
    Arena arena;
    columns::Slot records;
    {
      const ReleaseGilFor work(payloads.total_size());
      records = json::parse_columns(payloads.all(), arena);
    }
    return text_columns_to_python(records, payloads.all().size(), blocks, std::move(arena), nullptr);
  } catch (const json::NotPlain&) {
    return nb::none();
  }

 private:
  nb::object parse_any_;
};

nb::tuple find_items(nb::handle data) {
  const Buffer buffer(data);
  json::Items items;
  {
    const ReleaseGilFor work(buffer.bytes().size());
    items = json::find_items(buffer.bytes());
  }
  return nb::make_tuple(extents_to_array(items.extents), items.end, items.is_closed);
}

// The lines that have an end, without it, and where the rest begins. A last CR may be half of a CRLF, so it waits.
nb::tuple find_lines(nb::handle data, bool ends_at_lone_cr) {
  const Buffer buffer(data);
  const Bytes text = buffer.bytes();
  const uint8_t *const start = text.data(), *const end = start + text.size(), *rest = start;
  std::vector<Extent> lines;
  while (rest < end) {
    const auto* stop = ends_at_lone_cr ? find_byte(rest, end, [](auto byte) { return (byte == '\n') | (byte == '\r'); })
                                       : static_cast<const uint8_t*>(std::memchr(rest, '\n', size_t(end - rest)));
    if (!stop || stop == end || (*stop == '\r' && stop + 1 == end)) break;
    lines.push_back({uint64_t(rest - start), uint64_t(stop - start)});
    rest = stop + 1 + (*stop == '\r' && stop[1] == '\n');
  }
  return nb::make_tuple(extents_to_array(lines), rest - start);
}

}  // namespace

void bind_json_decoder(nb::module_& module) {
  nb::class_<JsonDecoder>(module, "JsonDecoder")
      .def(nb::init<nb::object>())
      .def("record", &JsonDecoder::record)
      .def("columns", &JsonDecoder::columns, "blocks"_a, "order"_a.none());
  module.def("json_find_items", find_items);
  module.def("find_lines", find_lines, "data"_a, "ends_at_lone_cr"_a);
}

}  // namespace bale::python
