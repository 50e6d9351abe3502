// Python objects into messages.
#include "message/writer.h"
#include "python/message.h"

namespace bale::python {
namespace {

using namespace message;

// What `hooks.reduce` makes of a value.
enum class Reduction { Replacement, Tensor, Object };

class Encoder {
 public:
  Encoder(nb::handle value, bool allow_pickle, bool packs) : allow_pickle_(allow_pickle), packs_(packs) {
    add(value.ptr(), 0);
    size_ = kHeaderSize + out_.size();
    for (const Chunk& chunk : chunks_) size_ = aligned(size_, chunk.stored_size()) + chunk.stored_size();
  }

  size_t size() const { return size_; }

  nb::object joined() const { return join(0, size_, chunks_); }

  // Buffers of `smallest_view` bytes or more are views of the value's own memory.
  nb::object buffers(size_t smallest_view) const {
    nb::list list;
    size_t start = 0, offset = kHeaderSize + out_.size();
    auto first = chunks_.begin();
    for (auto chunk = first; chunk != chunks_.end(); offset += chunk++->stored_size()) {
      offset = aligned(offset, chunk->stored_size());
      if (chunk->bytes.size() < smallest_view || chunk->width) continue;
      if (offset > start) list.append(join(start, offset, {first, chunk}));
      list.append(own(PyMemoryView_FromObject(view_of(chunk->bytes, chunk->owner, false).ptr())));
      start = offset + chunk->bytes.size();
      first = chunk + 1;
    }
    if (size_ > start) list.append(join(start, size_, {first, chunks_.end()}));
    return list;
  }

 private:
  struct Chunk {
    nb::object owner;
    Bytes bytes;
    size_t item_size = 1, width = 0;
    size_t stored_size() const { return width ? bytes.size() / item_size * width : bytes.size(); }
  };

  // The bytes of the message from `start` to `end`, among which are `chunks`.
  nb::object join(size_t start, size_t end, std::span<const Chunk> chunks) const {
    nb::object bytes = new_bytes(end - start);
    uint8_t *const first = bytes_data(bytes), *to = first;
    const ReleaseGilFor work((end - start) / 16);
    if (start == 0) {
      store(to, kPreamble);
      store<uint64_t>(to + 4, out_.size());
      to = copy_bytes(to + kHeaderSize, out_.since(0));
    }
    for (const Chunk& chunk : chunks) {
      uint8_t* const place = first + (aligned(start + size_t(to - first), chunk.stored_size()) - start);
      std::fill(to, place, 0);
      if (chunk.width) pack(chunk.bytes, chunk.item_size, chunk.width, place);
      else copy_bytes(place, chunk.bytes);
      to = place + chunk.stored_size();
    }
    std::fill(to, first + (end - start), 0);
    return bytes;
  }

  void add(PyObject* value, int depth) {
    PyTypeObject* const type = Py_TYPE(value);
    if (type == &PyUnicode_Type) return add_text(value, depth);
    if (type == &PyLong_Type) return add_integer(value);
    if (type == &PyFloat_Type) return out_.real(PyFloat_AS_DOUBLE(value));
    if (type == &PyBool_Type) return out_.byte(value == Py_True ? 0xc3 : 0xc2);
    if (value == Py_None) return out_.byte(0xc0);
    if (type == &PyBytes_Type) return add_string(value, bytes_of(value), false);
    add_compound(nb::borrow(value), depth);
  }

  [[gnu::noinline]] void add_compound(nb::object value, int depth) {
    PyTypeObject* const type = Py_TYPE(value.ptr());
    if (type == &PyDict_Type) return add_dict(value.ptr(), depth + 1);
    if (type == &PyArray_Type) return is_pickled(value) ? add_reduced(value, depth) : add_array(std::move(value), 0);
    if (type == &PyList_Type) return add_items(value.ptr(), depth + 1);
    if (type == &PyTuple_Type) return extension(Extension::Tuple, false, [&] { add_items(value.ptr(), depth + 1); });
    if (type == &PySet_Type) return add_set(Extension::Set, value, depth + 1);
    if (type == &PyFrozenSet_Type) return add_set(Extension::FrozenSet, value, depth + 1);
    if (type == &PyComplex_Type) {
      const Py_complex parts = PyComplex_AsCComplex(value.ptr());
      return extension(Extension::Complex, true, [&] { out_.raw({reinterpret_cast<const uint8_t*>(&parts), 16}); });
    }
    if (!PyArray_IsScalar(value.ptr(), Generic) || !add_if_plain_scalar(value.ptr())) add_reduced(value, depth);
  }

  bool is_pickled(nb::handle array) const {
    return allow_pickle_ && plain_code(PyArray_DESCR(as_array(array))) == kPlainDtypes &&
           !nb::cast<bool>(call(message_hooks().has_code, nb::object(array.attr("dtype"))));
  }

  template <class Fill>
  void extension(Extension code, bool is_short, Fill&& fill) {
    const size_t start = out_.begin_extension(code, is_short);
    fill();
    out_.end_extension(start, is_short);
  }

  void add_text(PyObject* value, int depth) {
    if (PyUnicode_IS_COMPACT_ASCII(value)) return add_string(value, as_bytes(ascii_of(value)), true);
    // PyUnicode_AsUTF8 would leave a copy inside the caller's string for as long as that lives.
    if (const nb::object utf8 = nb::steal(PyUnicode_AsUTF8String(value)))
      return add_string(utf8.ptr(), bytes_of(utf8), true);
    PyErr_Clear();
    add_reduced(nb::borrow(value), depth);
  }

  void add_string(PyObject* owner, Bytes bytes, bool is_text) {
    if (bytes.size() < kBlobSize || open_sets_) return is_text ? out_.text(bytes) : out_.binary(bytes);
    extension(Extension::Blob, true, [&] {
      out_.byte(is_text);
      out_.count(bytes.size());
    });
    chunks_.push_back({nb::borrow(owner), bytes});
  }

  void add_integer(PyObject* value) {
    int overflow;
    const int64_t integer = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (!overflow) return out_.integer(integer);
    const nb::handle big(value);
    const auto bits = nb::cast<size_t>(big.attr("bit_length")());
    if (overflow > 0 && bits <= 64) return out_.count(PyLong_AsUnsignedLongLong(value));
    const nb::object bytes = big.attr("to_bytes")(bits / 8 + 1, "little", "signed"_a = true);
    extension(Extension::BigInteger, false, [&] { out_.raw(bytes_of(bytes)); });
  }

  void add_items(PyObject* sequence, int depth) {
    check_depth(depth);
    const Py_ssize_t size = PySequence_Fast_GET_SIZE(sequence);
    out_.list(size_t(size));
    for (Py_ssize_t index = 0; index < size; ++index) {
      work_.step();
      // A hook may run any code, and other threads with it.
      if (PySequence_Fast_GET_SIZE(sequence) != size) throw std::runtime_error("a list changed while it was encoded");
      within([&] { return nb::int_(index); }, [&] { add(PySequence_Fast_GET_ITEM(sequence, index), depth); });
    }
  }

  void add_dict(PyObject* dict, int depth) {
    check_depth(depth);
    const Py_ssize_t size = PyDict_GET_SIZE(dict);
    out_.map(size_t(size));
    PyObject *key, *value;
    Py_ssize_t position = 0, done = 0;
    if (size > 8)  // A record's values are often scattered over the heap. Asking for many overlaps the cache misses.
      while (position < 64 && PyDict_Next(dict, &position, nullptr, &value)) __builtin_prefetch(value);
    for (position = 0; done < size && PyDict_Next(dict, &position, &key, &value); ++done) {
      const nb::object held_key = nb::borrow(key), held_value = nb::borrow(value);
      work_.step();
      within([&] { return held_key; },
             [&] {
               if (PyUnicode_CheckExact(key)) add_text(key, depth);
               else add_key(key, depth);
               add(value, depth);
             });
    }
    if (done != size || PyDict_GET_SIZE(dict) != size) throw std::runtime_error("a dict changed while it was encoded");
  }

  void add_key(PyObject* key, int depth) {
    ++open_keys_;
    add(key, depth);
    --open_keys_;
  }

  void add_set(Extension code, nb::handle set, int depth) {
    check_depth(depth);
    const size_t start = out_.size();
    std::vector<std::string> items;
    ++open_sets_;
    for (const nb::handle item : set) {
      add_key(item.ptr(), depth);
      items.emplace_back(as_text(out_.since(start)));
      out_.truncate(start);
    }
    --open_sets_;
    std::sort(items.begin(), items.end());
    extension(code, false, [&] {
      out_.list(items.size());
      for (const std::string& item : items) out_.raw(as_bytes(item));
    });
  }

  bool add_if_plain_scalar(PyObject* value) {
    const nb::object held = own(reinterpret_cast<PyObject*>(PyArray_DescrFromScalar(value)));
    auto* const dtype = reinterpret_cast<PyArray_Descr*>(held.ptr());
    const uint8_t code = plain_code(dtype);
    if (code == kPlainDtypes || dtype->typeobj != Py_TYPE(value)) return false;
    alignas(16) uint8_t bytes[16];
    PyArray_ScalarAsCtype(value, bytes);
    extension(Extension::Scalar, true, [&] {
      out_.byte(code);
      out_.raw({bytes, kItemSizes[code]});
    });
    return true;
  }

  void add_array(nb::object value, uint8_t flags) {
    if (open_keys_) fail(Fault::Schema, "a key or a member of a set cannot hold an array");
    uint8_t code = plain_code(PyArray_DESCR(as_array(value)));
    uint64_t parameter = 0;
    if (code == kPlainDtypes) {
      const nb::object found = call(message_hooks().code_of, nb::object(value.attr("dtype")));
      code = nb::cast<uint8_t>(found[0]);
      parameter = nb::cast<uint64_t>(found[1]);
      if (nb::cast<bool>(found[2])) flags |= kBigEndian;
    }
    if (!PyArray_IS_C_CONTIGUOUS(as_array(value))) {
      if (PyArray_IS_F_CONTIGUOUS(as_array(value))) flags |= kFortran;
      else value = own(PyArray_NewCopy(as_array(value), NPY_CORDER));
    }
    PyArrayObject* const array = as_array(value);
    const std::span shape(PyArray_DIMS(array), size_t(PyArray_NDIM(array)));
    if (shape.size() > kMaxRank) fail(Fault::Schema, "an array cannot have more than 32 axes");
    const Bytes bytes(array_data(value), size_t(PyArray_NBYTES(array)));
    const auto item_size = size_t(PyArray_ITEMSIZE(array));
    if (packs_ && (code == kInt32 || code == kInt64) && !(flags & kBigEndian))
      flags |= choose_packing(bytes, item_size);
    extension(Extension::Array, true, [&] {
      out_.byte(code);
      out_.byte(flags);
      if (code >= kFirstParametric) out_.count(parameter);
      for (const npy_intp length : shape) out_.count(uint64_t(length));
    });
    chunks_.push_back({std::move(value), bytes, item_size, packed_width(flags)});
  }

  void add_reduced(nb::object value, int depth) {
    const nb::object reduced = call(message_hooks().reduce, value, nb::bool_(allow_pickle_), nb::bool_(open_keys_ > 0)),
                     result = reduced[1];
    switch (Reduction(nb::cast<int>(reduced[0]))) {
      case Reduction::Replacement: return add(result.ptr(), depth);
      case Reduction::Tensor: return add_array(result, kTensor);
      case Reduction::Object:
        check_depth(depth + 1);
        return extension(Extension::Object, false, [&] {
          out_.list(2);
          for (const nb::handle part : result) add(part.ptr(), depth + 1);
        });
    }
  }

  Writer out_;
  std::vector<Chunk> chunks_;
  size_t size_ = 0;
  Interruptible work_;
  int open_sets_ = 0, open_keys_ = 0;
  bool allow_pickle_, packs_;
};

nb::object dumps(nb::handle value) { return Encoder(value, false, false).joined(); }

nb::object dumps_with_options() {
  const auto dumps = [](nb::handle value, bool allow_pickle) { return Encoder(value, allow_pickle, false).joined(); };
  static const nb::handle function =
      nb::cpp_function(dumps, nb::name("dumps"), "value"_a.none(), nb::kw_only(), "allow_pickle"_a = false).release();
  return nb::borrow(function);
}

}  // namespace

void bind_message_encoder(nb::module_& module) {
  def_with_quick_path<dumps, dumps_with_options>(
      module, "dumps",
      "dumps(value, *, allow_pickle=False)\n--\n\n"
      "Encode a value as a message. Only with `allow_pickle` are objects of unknown types pickled into it.");
  module.def(
      "dump_buffers",
      [](nb::handle value, bool allow_pickle) { return Encoder(value, allow_pickle, false).buffers(32 << 10); },
      "value"_a.none(), nb::kw_only(), "allow_pickle"_a = false,
      "The bytes of `dumps` as a list of buffers. Large arrays are not copied, so leave them unchanged until it is "
      "sent.");
  module.def(
      "dump_for_file",
      [](nb::handle value, bool allow_pickle, size_t smallest_view) {
        const Encoder encoder(value, allow_pickle, true);
        return encoder.size() < smallest_view ? encoder.joined() : encoder.buffers(smallest_view);
      },
      "value"_a.none(), "allow_pickle"_a, "smallest_view"_a);
}

}  // namespace bale::python
