// A pickle's graph into Python values. A value that is referred to twice is built twice, so that records share nothing
// and a budget on the work bounds the size of the result.
#include "pickle/graph.h"
#include "python/support.h"

namespace bale::python {
namespace {

using namespace pickle;

// Objects, their arguments and their states take levels that the result does not have.
constexpr int kMaxRecursion = 10 * kMaxDepth;
constexpr size_t kNodeCost = 16;

class Builder {
 public:
  Builder(const Graph& graph, nb::handle resolve, nb::handle ignored_keys, size_t max_size)
      : nodes_(graph.nodes),
        resolve_(resolve),
        ignored_keys_(ignored_keys),
        texts_(graph.nodes.size()),
        budget_(std::min(max_size, 100 * graph.size + (16 << 20)) + kNodeCost * graph.size) {}

  nb::object build(uint32_t index, int depth, bool is_argument = false) {
    const Node& node = nodes_[index];
    spend(kNodeCost + node.bytes.size());
    work_.step();
    const char* const chars = as_text(node.bytes).data();
    const auto size = Py_ssize_t(node.bytes.size());
    switch (node.kind) {
      case Kind::None: return nb::none();
      case Kind::Bool: return nb::bool_(node.word != 0);
      case Kind::Integer: return own(PyLong_FromLongLong(int64_t(node.word)));
      case Kind::Float: return own(PyFloat_FromDouble(std::bit_cast<double>(node.word)));
      case Kind::BigInteger:
        return nb::handle(&PyLong_Type).attr("from_bytes")(new_bytes(node.bytes), "little", "signed"_a = true);
      case Kind::IntegerText: return nb::handle(&PyLong_Type)(new_bytes(node.bytes).attr("rstrip")(nb::bytes("L")));
      case Kind::FloatText: return nb::handle(&PyFloat_Type)(new_bytes(node.bytes));
      case Kind::EscapedText: return own(PyUnicode_DecodeRawUnicodeEscape(chars, size, nullptr));
      case Kind::Bytes: return new_bytes(node.bytes);
      case Kind::ByteArray: return own(PyByteArray_FromStringAndSize(chars, size));
      case Kind::Text:
        if (!texts_[index]) {
          const bool is_name = size <= 64 && std::all_of(chars, chars + size, [](char c) { return uint8_t(c) < 0x80; });
          texts_[index] =
              is_name ? name_to_str(as_text(node.bytes)) : own(PyUnicode_DecodeUTF8(chars, size, "surrogatepass"));
        }
        return texts_[index];
      case Kind::Global:
        // A class or function is given to a stand-in at most, and never a value.
        if (!is_argument) stand_in(index).attr("refuse")();
        return stand_in(index);
      default: break;
    }
    if (depth > kMaxDepth || ++recursion_ > kMaxRecursion)
      fail(Fault::Limit, "the pickle nests more than 100 levels deep, or contains itself");
    nb::object value = node.kind == Kind::Call ? rebuilt(node, depth)
                                               : container(node, depth + 1, is_argument && node.kind == Kind::Tuple);
    --recursion_;
    return value;
  }

 private:
  nb::object stand_in(uint32_t index) {
    const Node& node = nodes_[index];
    if (node.kind != Kind::Global)
      fail(Fault::Unsafe, "the pickle calls something that is not a known class or function");
    if (!texts_[index]) texts_[index] = call(resolve_, build(node.items[0], 0), build(node.items[1], 0));
    return texts_[index];
  }

  void spend(size_t cost) {
    if (cost > budget_) fail(Fault::Limit, "the pickle expands to far more than its size, through shared references");
    budget_ -= cost;
  }

  nb::object container(const Node& node, int depth, bool holds_arguments) {
    if (node.kind == Kind::Dict) return dict(node, depth, false);
    spend(node.items.size());
    nb::object list = new_list(node.items.size());
    for (size_t at = 0; at < node.items.size(); ++at) put(list, at, build(node.items[at], depth, holds_arguments));
    if (node.kind == Kind::List) return list;
    return own((node.kind == Kind::Tuple ? PyList_AsTuple
                : node.kind == Kind::Set ? PySet_New
                                         : PyFrozenSet_New)(list.ptr()));
  }

  nb::object dict(const Node& node, int depth, bool is_state) {
    nb::object dict = new_dict(std::min<size_t>(node.items.size() / 2, 64));
    for (size_t at = 0; at < node.items.size(); at += 2) {
      const nb::object key = build(node.items[at], depth);
      if (is_state && PyUnicode_CheckExact(key.ptr()) && PySet_Contains(ignored_keys_.ptr(), key.ptr()) == 1) continue;
      put(dict, key, build(node.items[at + 1], depth, is_state));
    }
    return dict;
  }

  // A global resolves to a stand-in, which is given all parts of the object at once.
  nb::object rebuilt(const Node& node, int depth) {
    const nb::object rebuild = stand_in(node.items[kCallable]).attr("rebuild");
    const Node& state = nodes_[node.items[kState]];
    return call(rebuild, container(nodes_[node.items[kArguments]], depth, true),
                state.kind == Kind::Dict ? dict(state, depth, true) : build(node.items[kState], depth),
                build(node.items[kElements], depth), build(node.items[kPairs], depth), nb::bool_(node.word != 0));
  }

  const std::vector<Node>& nodes_;
  nb::handle resolve_, ignored_keys_;
  // Strings and stand-ins cannot change, so they are shared.
  std::vector<nb::object> texts_;
  size_t budget_;
  Interruptible work_;
  int recursion_ = 0;
};

nb::tuple unpickle(nb::handle data, nb::handle resolve, nb::frozenset ignored_keys, size_t max_size) {
  const Buffer buffer(data);
  std::optional<Graph> graph;
  {
    const ReleaseGilFor work(buffer.bytes().size() / 16);
    graph = parse(buffer.bytes(), check_signals);
  }
  return nb::make_tuple(Builder(*graph, resolve, ignored_keys, max_size).build(graph->root, 0), graph->size);
}

}  // namespace

void bind_unpickler(nb::module_& module) { module.def("unpickle", unpickle); }

}  // namespace bale::python
