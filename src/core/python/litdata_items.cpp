// LitData samples to and from items.
//
// A plan is a tree of tuples: ("dict", keys, children), ("list" or "tuple", None, children), or (kind, helper, ()) for
// a leaf. The helper of an "array" or a "tensor" is its dtype. That of an "other" is a function: from bytes to a value
// when decoding, and from a value to bytes, or None if it does not fit, when encoding. That of an "image" is the class.
#include <map>

#include "formats/litdata/item.h"
#include "formats/litdata/item_columns.h"
#include "io/litdata_file.h"
#include "io/read.h"
#include "python/blobs.h"
#include "python/columns.h"
#include "python/message.h"

namespace bale::python {
namespace {

using namespace litdata;
using message::DetachedBlobs;

enum class Kind { Dict, List, Tuple, Bool, Int, Float, Str, Bytes, Array, Tensor, Image, Other };

struct Node {
  Kind kind;
  nb::object helper;
  std::vector<nb::object> keys;
  std::vector<Node> children;
  size_t leaf_count = 0;

  explicit Node(nb::handle plan) : helper(plan[1]) {
    static const std::map<std::string_view, Kind> kinds{
        {"dict", Kind::Dict},   {"list", Kind::List},     {"tuple", Kind::Tuple}, {"bool", Kind::Bool},
        {"int", Kind::Int},     {"float", Kind::Float},   {"str", Kind::Str},     {"bytes", Kind::Bytes},
        {"array", Kind::Array}, {"tensor", Kind::Tensor}, {"image", Kind::Image}, {"other", Kind::Other}};
    kind = kinds.at(nb::cast<nb::str>(plan[0]).c_str());
    for (const nb::handle child : plan[2]) leaf_count += children.emplace_back(child).leaf_count;
    if (is_leaf()) leaf_count = 1;
    if (kind == Kind::Dict)
      for (const nb::handle key : helper) keys.push_back(nb::borrow(key));
    if ((kind == Kind::Dict && keys.size() != children.size()) ||
        ((kind == Kind::Array || kind == Kind::Tensor) && !PyArray_DescrCheck(helper.ptr())))
      throw nb::value_error("the plan is malformed");
  }

  bool is_leaf() const { return kind > Kind::Tuple; }
  PyArray_Descr* dtype() const { return reinterpret_cast<PyArray_Descr*>(helper.ptr()); }
  size_t item_size() const { return size_t(PyDataType_ELSIZE(dtype())); }
  nb::object name_of(size_t child) const { return kind == Kind::Dict ? keys[child] : nb::int_(child); }
};

class ItemDecoder {
 public:
  // An item that `is_bare` is one leaf, without its size.
  ItemDecoder(nb::handle plan, bool is_bare) : root_(plan), is_bare_(is_bare), plan_(plan_of(root_)) {}
  ItemDecoder(const ItemDecoder&) = delete;

  nb::object record(nb::handle data, uint64_t start, uint64_t end) const {
    const Buffer buffer(data);
    if (is_bare_) return leaf(root_, buffer.slice({start, end}));
    ItemReader item(buffer.slice({start, end}), root_.leaf_count);
    return value(root_, item);
  }

  nb::object detached_record(nb::handle data, uint64_t start, uint64_t end, const nb::dict& blobs) const {
    const Buffer buffer(data);
    DetachedBlobs detached;
    add_blobs(buffer, blobs, detached);
    ItemReader item(buffer.slice({start, end}), root_.leaf_count);
    return value(root_, item, &detached);
  }

  // The items at `places` in a file, joined, and the blobs of each: its large leaves of bytes, which are read straight
  // into their objects. None if a read fails.
  nb::object read(int descriptor, nb::handle place_array) const {
    const auto places = extents_of(place_array);
    const nb::object data = new_array(NPY_UINT8, {io::total_size(places)});
    std::vector<bool> is_blob;
    if (!is_bare_) list_blob_leaves(root_, is_blob);
    BlobObjects blobs;
    const auto items =
        blobs.without_gil([&] { return io::read_litdata_items(descriptor, places, is_blob, array_data(data), blobs); });
    if (!items) return nb::none();
    return nb::make_tuple(data, blobs.by_record(data, *items));
  }

  nb::object columns(const nb::list& blocks, nb::handle order) const {
    const Payloads payloads(blocks, order);
    columns::Slot samples;
    {
      const ReleaseGilFor work(payloads.total_size());
      samples = parse_columns(payloads.all(), plan_, is_bare_ || !has_columns_);
    }
    const DetachedBlobs detached = detached_blobs(blocks);
    attach(samples, detached);
    return column_to_python(samples, payloads.all().size(), blocks, [&](const columns::Column& others, size_t index) {
      const Node& node = *others_[size_t(others.words[index])];
      const columns::String& stored = others.strings[index];
      if (stored.is_object()) return call(node.helper, bytes_object_of(stored.bytes()));
      if (node.is_leaf()) return leaf(node, stored.bytes());
      ItemReader item(stored.bytes(), node.leaf_count);
      return value(node, item, &detached);
    });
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

  static void list_blob_leaves(const Node& node, std::vector<bool>& is_blob) {
    for (const Node& child : node.children) list_blob_leaves(child, is_blob);
    if (node.is_leaf()) is_blob.push_back(node.kind == Kind::Bytes || node.kind >= Kind::Image);
  }

  static nb::object value(const Node& node, ItemReader& item, const DetachedBlobs* detached = nullptr) {
    if (node.is_leaf()) return leaf(node, item.next(), detached);
    return container(node, [&](const Node& child) { return value(child, item, detached); });
  }

  static nb::object leaf(const Node& node, Bytes bytes, const DetachedBlobs* detached = nullptr) {
    switch (node.kind) {
      case Kind::Bool: return nb::bool_(bool_of(bytes));
      case Kind::Int: return own(PyLong_FromLongLong(number_of<int64_t>(bytes)));
      case Kind::Float: return own(PyFloat_FromDouble(number_of<double>(bytes)));
      case Kind::Str: return decode_text(bytes);
      case Kind::Bytes: return bytes_value(bytes, detached);
      case Kind::Array:
      case Kind::Tensor: {
        const auto length = npy_intp(length_of(bytes, node.item_size()));
        nb::object array = new_array(node.dtype(), {&length, 1});
        copy_bytes(array_data(array), bytes);
        return node.kind == Kind::Tensor ? call(message_hooks().to_tensor, array) : array;
      }
      default: return call(node.helper, bytes_value(bytes, detached));
    }
  }

  static columns::Type type_of(const Node& node) {
    using namespace columns;
    switch (node.kind) {
      case python::Kind::Dict: return kDict;
      case python::Kind::List: return kLists;
      case python::Kind::Tuple: return {columns::Kind::Tuple, Class::Plain, {}, uint8_t(node.children.size())};
      case python::Kind::Bool: return kBools;
      case python::Kind::Int: return kIntegers;
      case python::Kind::Float: return kFloats;
      case python::Kind::Str: return kText;
      case python::Kind::Bytes: return kBytes;
      case python::Kind::Image: return {columns::Kind::Strings, Class::Image};
      case python::Kind::Other: return kOther;
      default: break;
    }
    const uint8_t code = plain_code(node.dtype());
    if (code == message::kPlainDtypes) return kOther;
    return {columns::Kind::Arrays, node.kind == python::Kind::Tensor ? Class::Tensor : Class::NumPy, Dtype(code), 1};
  }

  // Whether columns can hold the containers: keys are text, and tuples are short.
  static bool has_columns(const Node& node) {
    const auto is_text = [](nb::handle key) { return PyUnicode_CheckExact(key.ptr()); };
    return (node.kind != Kind::Tuple || node.children.size() <= UINT8_MAX) &&
           std::all_of(node.keys.begin(), node.keys.end(), is_text) &&
           std::all_of(node.children.begin(), node.children.end(), has_columns);
  }

  Plan plan_of(const Node& node) {
    Plan plan{has_columns_ ? type_of(node) : columns::kOther};
    if (plan.type == columns::kOther) {
      plan.decoder = int64_t(others_.size());
      others_.push_back(&node);
      return plan;
    }
    if (plan.type.kind == columns::Kind::Arrays) plan.item_size = node.item_size();
    std::vector<nb::object> keep;
    for (size_t at = 0; at < node.children.size(); ++at) {
      Plan& child = plan.children.emplace_back(plan_of(node.children[at]));
      if (node.kind == Kind::Dict) child.name = str_to_name(node.keys[at], keep);
    }
    return plan;
  }

  Node root_;
  // Without `has_columns_`, each item is one value of the kind Other.
  bool is_bare_, has_columns_ = has_columns(root_);
  // What the values of the kind Other are, by `Plan::decoder`.
  std::vector<const Node*> others_;
  Plan plan_;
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
      case Kind::Other: part.owner = call(node.helper, part.owner); break;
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
      .def(nb::init<nb::handle, bool>(), "plan"_a, "is_bare"_a)
      .def("read", &ItemDecoder::read)
      .def("record", &ItemDecoder::record)
      .def("detached_record", &ItemDecoder::detached_record)
      .def("columns", &ItemDecoder::columns, "blocks"_a, "order"_a.none());
  nb::class_<ItemEncoder>(module, "ItemEncoder")
      .def(nb::init<nb::handle>())
      .def("encode", &ItemEncoder::encode, "sample"_a.none());
}

}  // namespace bale::python
