// The commonest v1 documents: text fields, a blob, dense NumPy arrays and tags. For any other, these return None
// and the general code in Python takes over.
#include <cmath>

#include "base/utf8.h"
#include "formats/docarray/containers.h"
#include "formats/docarray/document.h"
#include "formats/docarray/document_writer.h"
#include "python/columns.h"
#include "python/message.h"

namespace bale::python {
namespace {

using namespace docarray;

nb::object array_of(const Node& array, const Node*& next) {
  npy_intp shape[message::kMaxRank];
  for (npy_intp& length : std::span(shape, array.word)) length = npy_intp(next++->word);
  nb::object made = new_array(plain_dtype(array.dtype), {shape, array.word});
  copy_bytes(array_data(made), array.bytes);
  return made;
}

// Moves `next` past the value.
nb::object value_of(const Node*& next) {
  const Node& node = *next++;
  switch (node.kind) {
    case Node::Kind::Bool: return nb::bool_(node.word != 0);
    case Node::Kind::Number: return nb::float_(std::bit_cast<double>(node.word));
    case Node::Kind::Text: return new_text(node.bytes);
    case Node::Kind::Blob: return new_bytes(node.bytes);
    case Node::Kind::Array: return array_of(node, next);
    case Node::Kind::List: {
      nb::object list = new_list(node.word);
      for (size_t index = 0; index < node.word; ++index) put(list, index, value_of(next));
      return list;
    }
    case Node::Kind::Dict: {
      nb::object dict = new_dict(node.word);
      for (size_t left = node.word; left; --left) {
        const Bytes name = next++->bytes;
        const nb::object key = is_ascii(name) ? name_to_str(as_text(name)) : decode_text(name);
        put(dict, key, value_of(next));
      }
      return dict;
    }
    default: return nb::none();
  }
}

nb::object read_document(nb::handle data, uint64_t start, uint64_t end) try {
  const Buffer buffer(data);
  const Vector<Node> nodes = parse_document(buffer.slice({start, end}));
  const Node* next = nodes.begin();
  return nodes.empty() ? nb::none() : value_of(next);
} catch (const Error&) {
  return nb::none();
}

nb::tuple repeated_field(nb::handle data, uint64_t max_size) {
  const ArrayScan scan = scan_array(Buffer(data).bytes(), max_size);
  return nb::make_tuple(extents_to_array(scan.documents), scan.size, scan.end);
}

nb::object length_prefixed(nb::handle data, uint64_t max_count, uint64_t max_size) {
  return extents_to_array(scan_stream(Buffer(data).bytes(), max_count, max_size));
}

bool write_text(DocumentWriter& out, uint32_t number, PyObject* value) {
  if (!PyUnicode_Check(value)) return false;
  if (PyUnicode_IS_COMPACT_ASCII(value)) {
    out.add_bytes(number, ascii_of(value));
    return true;
  }
  const nb::object utf8 = nb::steal(PyUnicode_AsUTF8String(value));
  if (utf8) out.add_bytes(number, as_text(bytes_of(utf8)));
  else PyErr_Clear();
  return bool(utf8);
}

bool write_array(DocumentWriter& out, uint32_t number, PyObject* value) {
  PyArrayObject* const array = as_array(value);
  if (!PyArray_CheckExact(value) || !PyArray_IS_C_CONTIGUOUS(array) || !PyArray_NDIM(array)) return false;
  const uint8_t code = plain_code(PyArray_DESCR(array));
  const auto size = size_t(PyArray_NBYTES(array));
  if (code == message::kPlainDtypes || size == 0 || size >> 31) return false;
  const std::span shape(reinterpret_cast<const int64_t*>(PyArray_DIMS(array)), size_t(PyArray_NDIM(array)));
  out.add_array(number, code, shape, {array_data(value), size});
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

bool write_entries(DocumentWriter& out, PyObject* dict, int depth);

// A google.protobuf.Value.
bool write_tag(DocumentWriter& out, PyObject* value, int depth) {
  if (PyUnicode_Check(value)) return write_text(out, kTextValue, value);
  if (PyDict_CheckExact(value))
    return out.add_message(kStructValue, [&] { return write_entries(out, value, depth + 1); });
  if (PyList_CheckExact(value) || PyTuple_CheckExact(value)) {
    const auto write_item = [&](PyObject* item) {
      return out.add_message(1, [&] { return write_tag(out, item, depth + 1); });
    };
    return depth < kMaxDepth &&
           out.add_message(kListValue, [&] { return std::ranges::all_of(items_of(value), write_item); });
  }
  if (value == Py_None) {
    out.add_null();
  } else if (PyBool_Check(value) || PyArray_IsScalar(value, Bool)) {
    out.add_bool(PyObject_IsTrue(value));
  } else {
    const auto number = double_of(value);
    if (!number || !std::isfinite(*number)) return false;
    out.add_number(*number);
  }
  return true;
}

bool write_entry(DocumentWriter& out, PyObject* key, PyObject* value, int depth) {
  return out.add_message(
      1, [&] { return write_text(out, 1, key) && out.add_message(2, [&] { return write_tag(out, value, depth); }); });
}

// A google.protobuf.Struct.
bool write_entries(DocumentWriter& out, PyObject* dict, int depth) {
  PyObject *key = nullptr, *value = nullptr;
  for (Py_ssize_t position = 0; depth <= kMaxDepth && PyDict_Next(dict, &position, &key, &value);)
    if (!write_entry(out, key, value, depth)) return false;
  return depth <= kMaxDepth;
}

// A record's fields that a Document lacks join its tags, which may be null.
bool write_tags(DocumentWriter& out, PyObject* tags, std::span<const std::pair<PyObject*, PyObject*>> others) {
  if (tags && !(PyDict_CheckExact(tags) && write_entries(out, tags, 1))) return false;
  return std::ranges::all_of(others, [&](const auto& other) {
    return !(tags && PyDict_Contains(tags, other.first)) && write_entry(out, other.first, other.second, 1);
  });
}

nb::object write_document(nb::handle record) {
  if (!PyDict_CheckExact(record.ptr())) return nb::none();
  PyObject *values[std::size(kFields)] = {}, *key = nullptr, *item = nullptr;
  std::vector<std::pair<PyObject*, PyObject*>> others;
  for (Py_ssize_t position = 0; PyDict_Next(record.ptr(), &position, &key, &item);) {
    if (!PyUnicode_CheckExact(key)) return nb::none();
    const auto is_named = [&](const Field& one) {
      return PyUnicode_IS_COMPACT_ASCII(key) && one.name == ascii_of(key);
    };
    const Field* const field = std::find_if(kFields + 1, std::end(kFields), is_named);
    if (field == std::end(kFields)) others.emplace_back(key, item);
    else if (field->kind == FieldKind::Other) return nb::none();
    else if (item != Py_None) values[field - kFields] = item;
  }
  if (bool(values[kBlobField]) + bool(values[kTensorField]) + bool(values[kTextField]) > 1) return nb::none();
  DocumentWriter out;
  for (uint32_t number = 0; number < kTagsField; ++number) {
    PyObject* const value = values[number];
    const FieldKind kind = kFields[number].kind;
    if (!value) continue;
    if (kind == FieldKind::Blob && PyBytes_CheckExact(value)) out.add_bytes(number, as_text(bytes_of(value)));
    else if (kind == FieldKind::Blob || !(kind == FieldKind::Text ? write_text : write_array)(out, number, value))
      return nb::none();
  }
  const bool has_tags = values[kTagsField] || !others.empty();
  if (has_tags && !out.add_message(kTagsField, [&] { return write_tags(out, values[kTagsField], others); }))
    return nb::none();
  return new_bytes(out.bytes());
}

}  // namespace

void bind_docarray_documents(nb::module_& module) {
  module.def("repeated_field", repeated_field);
  module.def("length_prefixed", length_prefixed);
  module.def("read_plain_document", read_document);
  module.def("write_plain_document", write_document, "record"_a.none());
}

}  // namespace bale::python
