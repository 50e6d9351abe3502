// LitData samples to and from items.
//
// A plan is a tree of tuples: ("dict", keys, children), ("list" or "tuple", None, children), or (kind, helper, ()) for
// a leaf. The helper of an "array" is its dtype. That of an "other" is a function: from bytes to a value when
// decoding, and from a value to bytes, or None if it does not fit, when encoding.
#include <map>

#include "litdata/item.h"
#include "python/message.h"

namespace bale::python {
namespace {

using namespace litdata;

enum class Kind { Dict, List, Tuple, Bool, Int, Float, Str, Bytes, Array, Other };

struct Node {
  Kind kind;
  nb::object helper;
  std::vector<nb::object> keys;
  std::vector<Node> children;
  size_t leaf_count = 0;

  explicit Node(nb::handle plan) : helper(plan[1]) {
    static const std::map<std::string_view, Kind> kinds{
        {"dict", Kind::Dict},   {"list", Kind::List},   {"tuple", Kind::Tuple}, {"bool", Kind::Bool},
        {"int", Kind::Int},     {"float", Kind::Float}, {"str", Kind::Str},     {"bytes", Kind::Bytes},
        {"array", Kind::Array}, {"other", Kind::Other}};
    kind = kinds.at(nb::cast<nb::str>(plan[0]).c_str());
    for (const nb::handle child : plan[2]) leaf_count += children.emplace_back(child).leaf_count;
    if (is_leaf()) leaf_count = 1;
    if (kind == Kind::Dict)
      for (const nb::handle key : helper) keys.push_back(nb::borrow(key));
    if ((kind == Kind::Dict && keys.size() != children.size()) ||
        (kind == Kind::Array && !PyArray_DescrCheck(helper.ptr())))
      throw nb::value_error("the plan is malformed");
  }

  bool is_leaf() const { return kind > Kind::Tuple; }
  PyArray_Descr* dtype() const { return reinterpret_cast<PyArray_Descr*>(helper.ptr()); }
  nb::object name_of(size_t child) const { return kind == Kind::Dict ? keys[child] : nb::int_(child); }
};

class ItemDecoder {
 public:
  explicit ItemDecoder(nb::handle plan) : root_(plan) {}

  nb::object record(nb::handle data, uint64_t start, uint64_t end) const {
    const Buffer buffer(data);
    ItemReader item(buffer.slice({start, end}), root_.leaf_count);
    return value(root_, item);
  }

  // `column_of(values)` collates what is not a plain number or an array of one length.
  nb::object batch(nb::list blocks, nb::handle order, nb::handle column_of) const {
    const Payloads payloads(blocks, order);
    std::vector<ItemReader> items;
    for (const Bytes payload : payloads.all()) items.emplace_back(payload, root_.leaf_count);
    return root_.is_leaf() || root_.children.empty() || items.empty() ? nb::none() : column(root_, items, column_of);
  }

 private:
  template <class Make>
  static nb::object container(const Node& node, Make&& make) {
    nb::object made = node.kind == Kind::Dict ? new_dict(node.keys.size()) : new_list(node.children.size());
    for (size_t at = 0; at < node.children.size(); ++at)
      within([&] { return node.name_of(at); },
             [&] {
               if (node.kind == Kind::Dict) put(made, node.keys[at], make(node.children[at]));
               else put(made, at, make(node.children[at]));
             });
    return node.kind == Kind::Tuple ? own(PyList_AsTuple(made.ptr())) : made;
  }

  static nb::object value(const Node& node, ItemReader& item) {
    if (node.is_leaf()) return leaf(node, item.next());
    return container(node, [&](const Node& child) { return value(child, item); });
  }

  static npy_intp length_of(const Node& node, Bytes bytes) {
    const auto item_size = size_t(PyDataType_ELSIZE(node.dtype()));
    if (bytes.size() % item_size) fail(Fault::Corrupt, "an array ends in part of a number");
    return npy_intp(bytes.size() / item_size);
  }

  static nb::object leaf(const Node& node, Bytes bytes) {
    switch (node.kind) {
      case Kind::Bool: return nb::bool_(bool_of(bytes));
      case Kind::Int: return own(PyLong_FromLongLong(number_of<int64_t>(bytes)));
      case Kind::Float: return own(PyFloat_FromDouble(number_of<double>(bytes)));
      case Kind::Str: return decode_text(bytes);
      case Kind::Bytes: return new_bytes(bytes);
      case Kind::Array: {
        const npy_intp length = length_of(node, bytes);
        nb::object array = new_array(node.dtype(), {&length, 1});
        copy_bytes(array_data(array), bytes);
        return array;
      }
      default: return node.helper(new_bytes(bytes));
    }
  }

  static nb::object column(const Node& node, std::span<ItemReader> items, nb::handle column_of) {
    if (node.kind != Kind::List && !node.children.empty())
      return container(node, [&](const Node& child) { return column(child, items, column_of); });
    if (node.kind == Kind::Int || node.kind == Kind::Float) {
      nb::object array = new_array(node.kind == Kind::Int ? NPY_INT64 : NPY_FLOAT64, {items.size()});
      for (size_t row = 0; row < items.size(); ++row)
        store(array_data(array) + 8 * row, number_of<uint64_t>(items[row].next()));
      return array;
    }
    const auto size_in = [](ItemReader copy) { return copy.next().size(); };
    if (node.kind == Kind::Array &&
        std::all_of(items.begin(), items.end(), [&](ItemReader item) { return size_in(item) == size_in(items[0]); })) {
      const npy_intp shape[] = {npy_intp(items.size()), length_of(node, ItemReader(items[0]).next())};
      nb::object array = new_array(node.dtype(), shape);
      const ReleaseGilFor work(items.size() * size_in(items[0]));
      uint8_t* to = array_data(array);
      for (ItemReader& item : items) to = copy_bytes(to, item.next());
      return array;
    }
    nb::object list = new_list(items.size());
    for (size_t row = 0; row < items.size(); ++row) put(list, row, value(node, items[row]));
    return node.kind == Kind::Str || node.kind == Kind::Bytes ? list : column_of(list);
  }

  Node root_;
};

class ItemEncoder {
 public:
  explicit ItemEncoder(nb::handle plan) : root_(plan) {}

  // Returns None unless the sample has exactly the plan's structure and types.
  nb::object encode(nb::handle sample) const {
    std::vector<Part> parts;
    parts.reserve(root_.leaf_count);
    if (!add(root_, nb::borrow(sample), parts)) return nb::none();
    size_t size = 4 * parts.size();
    for (const Part& part : parts) size += part.bytes.size();
    if (size > UINT32_MAX - 64) fail(Fault::Schema, "LitData cannot hold a record of 4 GiB. Write a .bale file");
    nb::object item = new_bytes(size);
    uint8_t* to = bytes_data(item) + 4 * parts.size();
    for (size_t at = 0; at < parts.size(); ++at) {
      store(bytes_data(item) + 4 * at, uint32_t(parts[at].bytes.size()));
      to = copy_bytes(to, parts[at].bytes);
    }
    return item;
  }

 private:
  struct Part {
    nb::object owner;
    uint64_t word = 0;
    Bytes bytes = {};
  };

  static bool add(const Node& node, nb::object held, std::vector<Part>& parts) {
    PyObject* const value = held.ptr();
    if (node.is_leaf()) return fill(node, parts.emplace_back(Part{std::move(held)}));
    PyTypeObject* const type = node.kind == Kind::Dict   ? &PyDict_Type
                               : node.kind == Kind::List ? &PyList_Type
                                                         : &PyTuple_Type;
    bool fits = Py_IS_TYPE(value, type) && nb::len(held) == node.children.size();
    for (size_t at = 0; fits && at < node.children.size(); ++at) {
      PyObject* const child = node.kind == Kind::Dict ? PyDict_GetItem(value, node.keys[at].ptr())
                              : at < nb::len(held)    ? PySequence_Fast_GET_ITEM(value, Py_ssize_t(at))
                                                      : nullptr;
      within([&] { return node.name_of(at); },
             [&] { fits = child && add(node.children[at], nb::borrow(child), parts); });
    }
    return fits;
  }

  static bool fill(const Node& node, Part& part) {
    PyObject* const value = part.owner.ptr();
    int overflow = 0;
    part.bytes = {reinterpret_cast<const uint8_t*>(&part.word), node.kind == Kind::Bool ? 1u : 8u};
    switch (node.kind) {
      case Kind::Bool: part.word = value == Py_True; return PyBool_Check(value);
      case Kind::Int:
        if (PyLong_CheckExact(value)) part.word = uint64_t(PyLong_AsLongLongAndOverflow(value, &overflow));
        return PyLong_CheckExact(value) && !overflow;
      case Kind::Float:
        if (PyFloat_Check(value)) part.word = std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(value));
        return PyFloat_Check(value);
      case Kind::Str:
        if (!PyUnicode_CheckExact(value)) return false;
        part.owner = nb::steal(PyUnicode_AsUTF8String(value));
        if (!part.owner) PyErr_Clear();
        break;
      case Kind::Array: {
        if (!PyArray_CheckExact(value) || PyArray_NDIM(as_array(value)) != 1 ||
            !PyArray_EquivTypes(PyArray_DESCR(as_array(value)), node.dtype()))
          return false;
        part.owner = own(reinterpret_cast<PyObject*>(PyArray_GETCONTIGUOUS(as_array(value))));
        part.bytes = {array_data(part.owner), size_t(PyArray_NBYTES(as_array(part.owner)))};
        return true;
      }
      case Kind::Other: part.owner = node.helper(part.owner); break;
      default: break;
    }
    if (!part.owner || !PyBytes_CheckExact(part.owner.ptr())) return false;
    part.bytes = bytes_of(part.owner);
    return true;
  }

  Node root_;
};

}  // namespace

void bind_litdata_items(nb::module_& module) {
  nb::class_<ItemDecoder>(module, "ItemDecoder")
      .def(nb::init<nb::handle>())
      .def("record", &ItemDecoder::record)
      .def("batch", &ItemDecoder::batch, "blocks"_a, "order"_a.none(), "column_of"_a);
  nb::class_<ItemEncoder>(module, "ItemEncoder")
      .def(nb::init<nb::handle>())
      .def("encode", &ItemEncoder::encode, "sample"_a.none());
}

}  // namespace bale::python
