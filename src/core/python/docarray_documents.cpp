// The commonest v1 documents: text fields, a blob, dense NumPy arrays and tags. For any other, these return None
// and the general code in Python takes over.
#include <cmath>

#include "base/wire.h"
#include "python/message.h"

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
                           {"granularity"},
                           {"adjacency"},
                           {"parent_id", Holds::Text},
                           {"weight"},
                           {"uri", Holds::Text},
                           {"modality", Holds::Text},
                           {"mime_type", Holds::Text},
                           {"offset"},
                           {"location"},
                           {"chunks"},
                           {"matches"},
                           {"embedding", Holds::Array},
                           {"tags", Holds::Tags},
                           {"scores"},
                           {"evaluations"},
                           {"_metadata"}};
constexpr uint32_t kTags = 17;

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

// These give null for anything but the one way in which protobuf writes a value.
nb::object read_entries(Bytes message, int depth);

nb::object read_tag(Bytes message, int depth) {
  WireReader reader(message);
  if (reader.done() || depth >= kMaxDepth) return {};
  const WireField value = reader.next();
  if (!reader.done()) return {};
  if (value.is(1, WireType::Varint)) return nb::none();
  if (value.is(2, WireType::Fixed64)) return nb::float_(load<double>(value.value.data()));
  if (value.is(3)) return decode_text(value.value);
  if (value.is(4, WireType::Varint) && value.value.size() == 1) return nb::bool_(value.value[0] != 0);
  if (value.is(5)) return read_entries(value.value, depth + 1);
  if (!value.is(6)) return {};
  nb::list items;
  for (WireReader list(value.value); !list.done();) {
    const nb::object item = read_tag(expect(list, 1).value_or(Bytes()), depth + 1);
    if (!item) return {};
    items.append(item);
  }
  return items;
}

nb::object read_entries(Bytes message, int depth) {
  nb::dict tags;
  for (WireReader entries(message); !entries.done();) {
    WireReader entry(expect(entries, 1).value_or(Bytes()));
    const auto key = expect(entry, 1), wrapped = expect(entry, 2);
    const nb::object value = key && wrapped && entry.done() ? read_tag(*wrapped, depth) : nb::object();
    if (!value) return {};
    put(tags, decode_text(*key), value);
  }
  return tags;
}

nb::object read_tags(Bytes message) { return message.empty() ? nb::object() : read_entries(message, 1); }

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
  if (!PyUnicode_Check(value)) return false;
  if (PyUnicode_IS_COMPACT_ASCII(value)) {
    append_field(out, number, ascii_of(value));
    return true;
  }
  const nb::object utf8 = nb::steal(PyUnicode_AsUTF8String(value));
  if (utf8) append_field(out, number, as_text(bytes_of(utf8)));
  else PyErr_Clear();
  return bool(utf8);
}

// A field whose content `write` appends.
template <class Write>
bool write_nested(std::string& out, uint32_t number, Write&& write) {
  const size_t start = out.size();
  if (!write()) return false;
  std::string header;
  append_header(header, number, out.size() - start);
  out.insert(start, header);
  return true;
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

// The double that holds a number exactly, if there is one.
std::optional<double> double_of(PyObject* value) {
  if (PyFloat_Check(value)) return PyFloat_AS_DOUBLE(value);
  if (PyArray_IsScalar(value, Float) || PyArray_IsScalar(value, Half)) return PyFloat_AsDouble(value);
  if (!PyLong_Check(value) && (!PyArray_IsScalar(value, Integer) || PyArray_IsScalar(value, Timedelta))) return {};
  int overflow = 0;
  const int64_t integer = PyLong_AsLongLongAndOverflow(value, &overflow);
  if (overflow || integer > int64_t{1} << 53 || integer < -(int64_t{1} << 53)) return {};
  return double(integer);
}

bool write_entries(std::string& out, PyObject* dict, int depth);

// A google.protobuf.Value.
bool write_tag(std::string& out, PyObject* value, int depth) {
  if (PyUnicode_Check(value)) return write_text(out, 3, value);
  if (PyDict_CheckExact(value)) return write_nested(out, 5, [&] { return write_entries(out, value, depth + 1); });
  if (PyList_CheckExact(value) || PyTuple_CheckExact(value)) {
    const auto write_item = [&](PyObject* item) {
      return write_nested(out, 1, [&] { return write_tag(out, item, depth + 1); });
    };
    return depth < kMaxDepth && write_nested(out, 6, [&] { return std::ranges::all_of(items_of(value), write_item); });
  }
  if (value == Py_None) {
    out.append({0x08, 0});
  } else if (PyBool_Check(value) || PyArray_IsScalar(value, Bool)) {
    out.append({0x20, char(PyObject_IsTrue(value))});
  } else {
    const auto number = double_of(value);
    if (!number || !std::isfinite(*number)) return false;
    out.append("\x11").append(reinterpret_cast<const char*>(&*number), sizeof(double));
  }
  return true;
}

bool write_entry(std::string& out, PyObject* key, PyObject* value, int depth) {
  return write_nested(out, 1, [&] {
    return write_text(out, 1, key) && write_nested(out, 2, [&] { return write_tag(out, value, depth); });
  });
}

// A google.protobuf.Struct.
bool write_entries(std::string& out, PyObject* dict, int depth) {
  PyObject *key = nullptr, *value = nullptr;
  for (Py_ssize_t position = 0; depth <= kMaxDepth && PyDict_Next(dict, &position, &key, &value);)
    if (!write_entry(out, key, value, depth)) return false;
  return depth <= kMaxDepth;
}

// A record's fields that a Document lacks join its tags, which may be null.
bool write_tags(std::string& out, PyObject* tags, std::span<const std::pair<PyObject*, PyObject*>> others) {
  if (tags && !(PyDict_CheckExact(tags) && write_entries(out, tags, 1))) return false;
  return std::ranges::all_of(others, [&](const auto& other) {
    return !(tags && PyDict_Contains(tags, other.first)) && write_entry(out, other.first, other.second, 1);
  });
}

nb::object write_document(nb::handle record) {
  if (!PyDict_CheckExact(record.ptr())) return nb::none();
  PyObject *values[std::size(kSlots)] = {}, *key = nullptr, *item = nullptr;
  std::vector<std::pair<PyObject*, PyObject*>> others;
  for (Py_ssize_t position = 0; PyDict_Next(record.ptr(), &position, &key, &item);) {
    if (!PyUnicode_CheckExact(key)) return nb::none();
    const auto is_named = [&](const Slot& one) { return PyUnicode_IS_COMPACT_ASCII(key) && one.name == ascii_of(key); };
    const Slot* const slot = std::find_if(kSlots + 1, std::end(kSlots), is_named);
    if (slot == std::end(kSlots)) others.emplace_back(key, item);
    else if (slot->holds == Holds::Other) return nb::none();
    else if (item != Py_None) values[slot - kSlots] = item;
  }
  if (bool(values[2]) + bool(values[3]) + bool(values[4]) > 1) return nb::none();
  std::string out;
  for (uint32_t number = 0; number < kTags; ++number) {
    PyObject* const value = values[number];
    const Holds holds = kSlots[number].holds;
    if (!value) continue;
    if (holds == Holds::Blob && PyBytes_CheckExact(value)) append_field(out, number, as_text(bytes_of(value)));
    else if (holds == Holds::Blob || !(holds == Holds::Text ? write_text : write_array)(out, number, value))
      return nb::none();
  }
  const bool has_tags = values[kTags] || !others.empty();
  if (has_tags && !write_nested(out, kTags, [&] { return write_tags(out, values[kTags], others); })) return nb::none();
  return new_bytes(as_bytes(out));
}

}  // namespace

void bind_docarray_documents(nb::module_& module) {
  module.def("read_plain_document", read_document);
  module.def("write_plain_document", write_document, "record"_a.none());
}

}  // namespace bale::python
