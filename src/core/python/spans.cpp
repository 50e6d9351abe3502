// What can be done with a column of strings while they still lie in their payloads.
#include "base/bulk_copy.h"
#include "base/utf8.h"
#include "formats/tfrecord/tensor.h"
#include "python/columns.h"
#include "python/message.h"

namespace bale::python {
namespace {

size_t total_size(const Spans& spans) {
  size_t total = 0;
  for (const Bytes span : spans.all) total += span.size();
  return total;
}

nb::object new_text(Bytes utf8) {
  if (utf8.size() < 2 || utf8.size() > 64 || !is_ascii(utf8)) return decode_text(utf8);
  nb::object text = own(PyUnicode_New(Py_ssize_t(utf8.size()), 127));
  copy_bytes(PyUnicode_1BYTE_DATA(text.ptr()), utf8);
  return text;
}

// Short strings are mostly labels and categories, which repeat. Sharing one object spares making and freeing others.
class RecentStrings {
 public:
  static bool holds(Bytes span) { return span.size() - 2 < 15; }

  // The objects must outlive this.
  template <class Make>
  nb::object get(Bytes span, Make&& make) {
    const auto [head, tail] = ends_of(span);
    Entry& entry = entries_[((head + std::rotl(tail, 29)) * 0x9e3779b97f4a7c15) >> 56];
    if (((entry.head ^ head) | (entry.tail ^ tail) | (entry.size ^ span.size())) == 0) return nb::borrow(entry.object);
    nb::object made = make(span);
    entry = {head, tail, span.size(), made.ptr()};
    return made;
  }

 private:
  static std::pair<uint64_t, uint64_t> ends_of(Bytes span) {
    if (span.size() >= 8) return {load<uint64_t>(span.data()), load<uint64_t>(span.last(8).data())};
    if (span.size() >= 4) return {load<uint32_t>(span.data()), load<uint32_t>(span.last(4).data())};
    return {load<uint16_t>(span.data()), load<uint16_t>(span.last(2).data())};
  }

  struct Entry {
    uint64_t head, tail, size;
    PyObject* object;
  } entries_[256] = {};
};

nb::object to_list(const Spans& spans, bool is_text) {
  const nb::object list = new_list(spans.all.size());
  LateCopies copies;
  RecentStrings recent;
  const auto make = [&](Bytes span) { return is_text ? new_text(span) : copies.new_bytes(span); };
  for (size_t index = 0; index < spans.all.size(); ++index) {
    if (index + 8 < spans.all.size()) prefetch(spans.all[index + 8].data());
    const Bytes span = spans.all[index];
    put(list, index, RecentStrings::holds(span) ? recent.get(span, make) : make(span));
  }
  copies.run();
  return list;
}

// The strings in one array, and the offsets of each.
nb::tuple joined(const Spans& spans) {
  const size_t total = total_size(spans);
  const nb::object data = new_array(NPY_UINT8, {total}), offsets = new_array(NPY_INT64, {spans.all.size() + 1});
  {
    const ReleaseGilFor work(total);
    const BulkCopier copier(total);
    auto* offset = reinterpret_cast<int64_t*>(array_data(offsets));
    *offset = 0;
    for (const Bytes span : spans.all) {
      copier.copy(array_data(data) + *offset, span);
      offset[1] = *offset + int64_t(span.size());
      ++offset;
    }
  }
  return nb::make_tuple(data, offsets);
}

bool are_utf8(const Spans& spans, bool allows_nul) {
  const ReleaseGilFor work(total_size(spans));
  return std::all_of(spans.all.begin(), spans.all.end(), [&](Bytes span) {
    return is_utf8(span) && (allows_nul || as_text(span).find('\0') == std::string_view::npos);
  });
}

Spans heads(const Spans& spans, size_t count, size_t size) {
  Spans cut{{}, spans.owner};
  for (const Bytes span : std::span(spans.all).first(std::min(count, spans.all.size())))
    cut.all.push_back(span.first(std::min(span.size(), size)));
  return cut;
}

// The name of the dtype, each tensor's shape, and their values: bytes, or Spans if they are strings.
nb::tuple tensors(const Spans& spans, uint64_t max_size) {
  tfrecord::Tensors parsed;
  {
    const ReleaseGilFor work(total_size(spans));
    parsed = tfrecord::parse_tensors(spans.all, max_size);
  }
  Vector<uint8_t> numbers = parsed.numbers.take();
  const npy_intp size = npy_intp(numbers.size()), shape[] = {npy_intp(spans.all.size()), npy_intp(parsed.rank)};
  const nb::object values =
      parsed.dtype == "object" ? nb::cast(Spans{std::move(parsed.strings), spans.owner})
                               : array_over(numbers.release(), plain_dtype(uint8_t(columns::Dtype::UInt8)), {&size, 1});
  const nb::object shapes = array_over(parsed.shapes.release(), plain_dtype(message::kInt64), shape);
  return nb::make_tuple(name_to_str(parsed.dtype), shapes, values);
}

void init_from_bytes(Spans* self, nb::handle values) {
  Spans spans{{}, own(PySequence_Tuple(values.ptr()))};
  for (const nb::handle value : spans.owner) spans.all.push_back(bytes_of(nb::cast<nb::bytes>(value)));
  new (self) Spans(std::move(spans));
}

}  // namespace

void bind_spans(nb::module_& module) {
  nb::class_<Spans>(module, "Spans")
      .def("__init__", init_from_bytes)
      .def("__len__", [](const Spans& spans) { return spans.all.size(); })
      .def("to_list", to_list, "is_text"_a)
      .def("joined", joined)
      .def("are_utf8", are_utf8, "allows_nul"_a)
      .def("heads", heads)
      .def("tensors", tensors);
}

}  // namespace bale::python
