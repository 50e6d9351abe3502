// The commonest v1 documents: text fields, a blob, dense NumPy arrays and flat tags. For any other, these return None
// and the general code in Python takes over.
#include <cmath>

#include "python/message.h"
#include "wire.h"

namespace bale::python {
namespace {

enum class Holds { Other, Text, Blob, Array, Tags };

struct Slot {
  std::string_view name;
  Holds holds = Holds::Other;
};

// By field number.
constexpr Slot kSlots[] = {{},
                           {"id", Holds::Text},
                           {"blob", Holds::Blob},
                           {"tensor", Holds::Array},
                           {"text", Holds::Text},
                           {},
                           {},
                           {"parent_id", Holds::Text},
                           {},
                           {"uri", Holds::Text},
                           {"modality", Holds::Text},
                           {"mime_type", Holds::Text},
                           {},
                           {},
                           {},
                           {},
                           {"embedding", Holds::Array},
                           {"tags", Holds::Tags}};

// By dtype code.
constexpr std::string_view kTypeStrings[message::kPlainDtypes] = {"|b1", "|i1", "<i2", "<i4", "<i8", "|u1", "<u2",
                                                                  "<u4", "<u8", "<f2", "<f4", "<f8", "<c8", "<c16"};

// The value of the next field if it has this number, or else nothing.
std::optional<Bytes> expect(WireReader& reader, uint32_t number) {
  if (reader.done()) return {};
  const WireField field = reader.next();
  return field.is(number) ? std::optional(field.value) : std::nullopt;
}

nb::object read_array(Bytes message) {
  WireReader outer(message);
  const auto dense = expect(outer, 1), library = expect(outer, 3);
  if (!dense || !library || as_text(*library) != "numpy") return {};
  WireReader reader(*dense);
  const auto data = expect(reader, 1), lengths = expect(reader, 2), type = expect(reader, 3);
  if (!data || data->empty() || !lengths || !type || !reader.done() || !outer.done()) return {};
  const auto code = uint8_t(std::find(kTypeStrings, std::end(kTypeStrings), as_text(*type)) - kTypeStrings);
  int64_t shape[message::kMaxRank];
  const size_t rank = varints.count(*lengths);
  if (code == message::kPlainDtypes || rank > message::kMaxRank) return {};
  varints.decode(*lengths, {shape, rank});
  size_t size = message::kItemSizes[code];
  for (const int64_t length : std::span(shape, rank))
    if (__builtin_mul_overflow(size, length, &size)) return {};
  if (size != data->size()) return {};
  nb::object array = new_array(plain_dtype(code), {reinterpret_cast<const npy_intp*>(shape), rank});
  copy_bytes(array_data(array), *data);
  return array;
}

nb::object read_tags(Bytes message) {
  nb::dict tags;
  for (WireReader entries(message); !entries.done();) {
    WireReader entry(expect(entries, 1).value_or(Bytes()));
    const auto key = expect(entry, 1), wrapped = expect(entry, 2);
    if (!key || !wrapped || wrapped->empty() || !entry.done()) return {};
    WireReader reader(*wrapped);
    const WireField value = reader.next();
    if (!reader.done() || !(value.is(3) || value.is(2, WireType::Fixed64))) return {};
    put(tags, decode_text(*key), value.is(3) ? decode_text(value.value) : nb::float_(load<double>(value.value.data())));
  }
  return message.empty() ? nb::object() : std::move(tags);
}

nb::object read_document(nb::handle data, uint64_t start, uint64_t end) try {
  const Buffer buffer(data);
  nb::dict document;
  for (WireReader reader(buffer.slice({start, end})); !reader.done();) {
    const WireField field = reader.next();
    if (field.type != WireType::Delimited || field.number >= std::size(kSlots)) return nb::none();
    const auto [name, holds] = kSlots[field.number];
    // A v2 document also begins with field 1, which there holds a map entry.
    if (field.number == 1 && as_text(field.value).starts_with('\n')) return nb::none();
    const nb::object value = holds == Holds::Text    ? decode_text(field.value)
                             : holds == Holds::Blob  ? new_bytes(field.value)
                             : holds == Holds::Array ? read_array(field.value)
                             : holds == Holds::Tags  ? read_tags(field.value)
                                                     : nb::object();
    if (!value) return nb::none();
    put(document, name_to_str(name), value);
  }
  return document;
} catch (const Error&) {
  return nb::none();
}

void append_header(std::string& out, uint32_t number, size_t size) {
  uint8_t header[2 * kMaxVarintSize];
  out.append(as_text({header, write_varint(write_varint(header, number << 3 | 2), size)}));
}

void append_field(std::string& out, uint32_t number, std::string_view value) {
  append_header(out, number, value.size());
  out.append(value);
}

bool write_text(std::string& out, uint32_t number, PyObject* value) {
  const nb::object utf8 = nb::steal(PyUnicode_CheckExact(value) ? PyUnicode_AsUTF8String(value) : nullptr);
  if (utf8) append_field(out, number, as_text(bytes_of(utf8)));
  else PyErr_Clear();
  return bool(utf8);
}

bool write_array(std::string& out, uint32_t number, PyObject* value) {
  PyArrayObject* const array = as_array(value);
  if (!PyArray_CheckExact(value) || !PyArray_IS_C_CONTIGUOUS(array) || !PyArray_NDIM(array)) return false;
  const uint8_t code = plain_code(PyArray_DESCR(array));
  const auto size = size_t(PyArray_NBYTES(array));
  if (code == message::kPlainDtypes || size == 0 || size >> 31) return false;
  uint8_t shape[NPY_MAXDIMS * kMaxVarintSize], *end = shape;
  for (const npy_intp length : std::span(PyArray_DIMS(array), size_t(PyArray_NDIM(array))))
    end = write_varint(end, uint64_t(length));
  std::string tail;
  append_field(tail, 2, as_text({shape, end}));
  append_field(tail, 3, kTypeStrings[code]);
  const size_t dense_size = delimited_size(size) + tail.size();
  append_header(out, number, delimited_size(dense_size) + delimited_size(5));
  append_header(out, 1, dense_size);
  append_field(out, 1, as_text({array_data(value), size}));
  append_field(out.append(tail), 3, "numpy");
  return true;
}

bool write_tags(std::string& out, uint32_t number, PyObject* tags) {
  if (!PyDict_CheckExact(tags)) return false;
  std::string entries;
  PyObject *key, *value;
  for (Py_ssize_t position = 0; PyDict_Next(tags, &position, &key, &value);) {
    std::string entry, wrapped;
    if (PyFloat_CheckExact(value) && std::isfinite(PyFloat_AS_DOUBLE(value))) {
      const double real = PyFloat_AS_DOUBLE(value);
      wrapped.append("\x11").append(reinterpret_cast<const char*>(&real), sizeof real);
    } else if (!write_text(wrapped, 3, value)) {
      return false;
    }
    if (!write_text(entry, 1, key)) return false;
    append_field(entry, 2, wrapped);
    append_field(entries, 1, entry);
  }
  append_field(out, number, entries);
  return true;
}

nb::object write_document(nb::handle record) {
  if (!PyDict_CheckExact(record.ptr())) return nb::none();
  PyObject *values[std::size(kSlots)] = {}, *key, *item;
  for (Py_ssize_t position = 0; PyDict_Next(record.ptr(), &position, &key, &item);) {
    if (!PyUnicode_CheckExact(key) || !PyUnicode_IS_COMPACT_ASCII(key)) return nb::none();
    const Slot* slot =
        std::find_if(kSlots, std::end(kSlots), [&](const Slot& one) { return one.name == ascii_of(key); });
    if (slot == std::end(kSlots) || slot->holds == Holds::Other) return nb::none();
    values[slot - kSlots] = item;
  }
  if (bool(values[2]) + bool(values[3]) + bool(values[4]) > 1) return nb::none();
  std::string out;
  for (uint32_t number = 0; number < std::size(kSlots); ++number) {
    PyObject* const value = values[number];
    const Holds holds = kSlots[number].holds;
    if (!value) continue;
    if (holds == Holds::Blob && PyBytes_CheckExact(value)) append_field(out, number, as_text(bytes_of(value)));
    else if (holds == Holds::Blob || !(holds == Holds::Text    ? write_text
                                       : holds == Holds::Array ? write_array
                                                               : write_tags)(out, number, value))
      return nb::none();
  }
  return new_bytes(as_bytes(out));
}

}  // namespace

void bind_docarray_documents(nb::module_& module) {
  module.def("read_plain_document", read_document);
  module.def("write_plain_document", write_document, "record"_a.none());
}

}  // namespace bale::python
