// Plain values into the opcodes of a pickle. The same value always gives the same bytes.
#include "python/message.h"

namespace bale::python {
namespace {

// By the codes of `plain_code`.
constexpr std::string_view kDtypeTexts[] = {"|b1", "|i1", "<i2", "<i4", "<i8", "|u1", "<u2",
                                            "<u4", "<u8", "<f2", "<f4", "<f8", "<c8", "<c16"};

class Emitter {
 public:
  Emitter(nb::handle call_type, nb::handle reduce) : call_type_(call_type), reduce_(reduce) { out_.reserve(1024); }

  std::string& out() { return out_; }

  void add(nb::handle value, int depth) {
    PyObject* const object = value.ptr();
    const PyTypeObject* const type = Py_TYPE(object);
    work_.step();
    if (type == &PyUnicode_Type) return add_text(object);
    if (type == &PyLong_Type) return add_integer(value);
    if (type == &PyBytes_Type) return add_sized('B', '\x8e', as_text(bytes_of(value)));
    if (type == &PyFloat_Type)
      return add_word('G', __builtin_bswap64(std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(object))));
    if (type == &PyBool_Type || value.is_none())
      return out_.push_back(value.is_none() ? 'N' : object == Py_True ? '\x88' : '\x89');
    if (type == &PyDict_Type) return add_dict(value, deeper(depth));
    if (type == &PyList_Type) return add_items(value, "](", 'e', deeper(depth));
    if (type == &PyTuple_Type) return add_items(value, "(", 't', deeper(depth));
    if (type == &PySet_Type) return add_set(value, "\x8f(", '\x90', deeper(depth));
    if (type == &PyFrozenSet_Type) return add_set(value, "(", '\x91', deeper(depth));
    if (value.type().is(call_type_)) return add_call(value, depth);
    if (type == &PyArray_Type && add_if_plain(as_array(value), depth)) return;
    const nb::object reduced = call(reduce_, value), replacement = reduced[0];
    if (nb::cast<bool>(reduced[1])) out_ += as_text(bytes_of(nb::cast<nb::bytes>(replacement)));
    else add(replacement, depth);
  }

 private:
  static int deeper(int depth) {
    message::check_depth(depth + 1);
    return depth + 1;
  }

  template <class Word>
  void add_word(char opcode, Word word) {
    out_ += opcode;
    out_.append(std::bit_cast<std::array<char, sizeof word>>(word).data(), sizeof word);
  }

  void add_sized(char opcode, char long_opcode, std::string_view data) {
    if (data.size() > UINT32_MAX) add_word(long_opcode, uint64_t(data.size()));
    else add_word(opcode, uint32_t(data.size()));
    // Room for the usual few opcodes that follow spares copying all again.
    if (out_.size() + data.size() > out_.capacity()) out_.reserve(2 * out_.size() + data.size() + 256);
    out_ += data;
  }

  void add_text(PyObject* text) {
    if (PyUnicode_IS_COMPACT_ASCII(text)) return add_sized('X', '\x8d', ascii_of(text));
    add_sized('X', '\x8d', as_text(bytes_of(own(PyUnicode_AsEncodedString(text, "utf-8", "surrogatepass")))));
  }

  void add_integer(nb::handle value) {
    int overflow;
    const int64_t integer = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
    if (!overflow && integer == int32_t(integer)) return add_word('J', int32_t(integer));
    const size_t size = nb::cast<size_t>(value.attr("bit_length")()) / 8 + 1;
    add_sized('\x8b', '\x8b', as_text(bytes_of(value.attr("to_bytes")(size, "little", "signed"_a = true))));
  }

  void add_dict(nb::handle dict, int depth) {
    out_ += "}(";
    PyObject *key, *value;
    for (Py_ssize_t position = 0; PyDict_Next(dict.ptr(), &position, &key, &value);) {
      // `reduce` may run any code, and other threads with it.
      const nb::object name = nb::borrow(key), item = nb::borrow(value);
      within([&] { return nb::handle(name); }, [&] { add(name, depth), add(item, depth); });
    }
    out_ += 'u';
  }

  void add_items(nb::handle items, std::string_view opening, char closing, int depth) {
    out_ += opening;
    for (size_t index = 0; index < items_of(items).size(); ++index)
      within([&] { return nb::int_(index); }, [&] { add(nb::borrow(items_of(items)[index]), depth); });
    out_ += closing;
  }

  void add_set(nb::handle set, std::string_view opening, char closing, int depth) {
    const size_t start = (out_ += opening).size();
    std::vector<std::string> items;
    for (const nb::handle item : set) {
      within([&] { return nb::int_(items.size()); }, [&] { add(item, depth); });
      items.push_back(out_.substr(start));
      out_.resize(start);
    }
    std::ranges::sort(items);
    for (const std::string& item : items) out_ += item;
    out_ += closing;
  }

  void add_call(nb::handle value, int depth) {
    const auto parts = items_of(value);
    std::vector<nb::object> keep;
    out_.append("c").append(str_to_name(parts[0], keep)).append("\n").append(str_to_name(parts[1], keep)).append("\n");
    if (parts[2] == Py_None) return;
    out_ += '(';
    for (const nb::handle argument : nb::handle(parts[2])) add(argument, depth);
    out_ += "tR";
  }

  // As `reduce` would have it, without the copies.
  bool add_if_plain(PyArrayObject* array, int depth) {
    const uint8_t code = plain_code(PyArray_DESCR(array));
    if (code == message::kPlainDtypes || !PyArray_IS_C_CONTIGUOUS(array) || PyArray_SIZE(array) == 0) return false;
    const auto shape = std::span(PyArray_DIMS(array), size_t(PyArray_NDIM(array)));
    if (PyArray_SIZE(array) > INT32_MAX) return false;
    deeper(depth);
    out_ += "cnumpy\nndarray\n((";
    for (const npy_intp length : shape) add_word('J', int32_t(length));
    out_ += 't';
    add_sized('X', '\x8d', kDtypeTexts[code]);
    out_ += "cbuiltins\nbytearray\n(";
    add_sized('B', '\x8e', {static_cast<const char*>(PyArray_DATA(array)), size_t(PyArray_NBYTES(array))});
    out_ += "tRtR";
    return true;
  }

  nb::handle call_type_, reduce_;
  std::string out_;
  Interruptible work_;
};

// `call_type` is a tuple of a module, a name and arguments. For any value that is not plain, `reduce(value)` gives
// another to take its place and False, or its opcodes and True. Unless it `is_whole`, the result lacks a pickle's ends.
nb::object emit(nb::handle value, nb::handle call_type, nb::handle reduce, bool is_whole) {
  Emitter emitter(call_type, reduce);
  emitter.out() += is_whole ? "\x80\x04" : "";
  emitter.add(value, 0);
  return new_bytes(as_bytes(emitter.out() += is_whole ? "." : ""));
}

}  // namespace

void bind_pickle_emitter(nb::module_& module) {
  module.def("emit_pickle", emit, "value"_a.none(), "call_type"_a, "reduce"_a, "is_whole"_a);
}

}  // namespace bale::python
