// Messages into Python objects.
#include "message/pair_skipper.h"
#include "python/columns.h"
#include "python/message.h"

namespace bale::python {
namespace {

using namespace message;

// The keys of a recent wide dict. Records repeat them, and filling a copy is quicker than growing a new dict.
// The GIL guards it.
class UsualKeys {
 public:
  // A list of ASCII strs, or null.
  nb::object keys_for(size_t size) const { return size == size_ ? nb::borrow(keys_) : nb::object(); }
  nb::object new_dict() const { return own(PyDict_Copy(nb::borrow(blank_).ptr())); }

  void missed(nb::handle dict) {
    const auto size = size_t(PyDict_GET_SIZE(dict.ptr()));
    // Learning only now and then costs little where dicts are all different.
    if (size < 8 || size > 1024 || ++misses_ % 61) return;
    nb::object keys = own(PyDict_Keys(dict.ptr()));
    nb::dict blank;
    for (const nb::handle key : keys) {
      if (!PyUnicode_CheckExact(key.ptr()) || !PyUnicode_IS_COMPACT_ASCII(key.ptr()) || nb::len(key) > 256) return;
      put(blank, key, nb::none());
    }
    Py_XSETREF(keys_, keys.release().ptr());
    Py_XSETREF(blank_, blank.release().ptr());
    size_ = size;
  }

 private:
  PyObject *keys_ = nullptr, *blank_ = nullptr;
  size_t size_ = SIZE_MAX, misses_ = 0;
} usual_keys;

class Decoder {
 public:
  Decoder(std::span<const Segment> segments, DataCursor data, size_t structure_size, const DecodeOptions& options)
      : segments_(segments), data_(data), unclaimed_(structure_size), options_(options) {}

  const DataCursor& data() const { return data_; }

  nb::object value(Reader& reader, int depth) { return value(reader.next(), reader, depth); }

  // Only what the selection names, in dicts at any depth.
  nb::object selected(const Token& map, Reader& reader, const std::string& prefix, int depth) {
    check_depth(depth + 1);
    nb::dict dict;
    for (uint64_t left = map.word; left; --left) {
      const Token stored_key = reader.next();
      if (stored_key.type == Type::Text && !options_.selection->may_want(as_text(stored_key.bytes))) {
        skip_value(reader, data_, depth + 1);
        continue;
      }
      const nb::object key = value(stored_key, reader, depth + 1);
      const Token token = reader.next();
      std::vector<nb::object> keep;
      std::string path = prefix;
      if (PyUnicode_CheckExact(key.ptr()) || PyLong_CheckExact(key.ptr())) path += str_to_name(nb::str(key), keep);
      else path += '\0';
      const Wanted wanted = options_.selection->wants(path);
      if (wanted == Wanted::Wholly) put(dict, key, value(token, reader, depth + 1));
      else if (token.type == Type::Map && wanted == Wanted::Partly)
        put(dict, key, selected(token, reader, path + '/', depth + 1));
      else skip(token, reader, data_, depth + 1);
    }
    return dict;
  }

 private:
  [[gnu::always_inline]] nb::object value(const Token& token, Reader& reader, int depth) {
    work_.step();
    switch (token.type) {
      case Type::Nil: return nb::none();
      case Type::Bool: return nb::bool_(token.word != 0);
      case Type::Integer: return own(PyLong_FromLongLong(int64_t(token.word)));
      case Type::Unsigned: return own(PyLong_FromUnsignedLongLong(token.word));
      case Type::Float: return own(PyFloat_FromDouble(std::bit_cast<double>(token.word)));
      case Type::Text: return text(token.bytes);
      case Type::Binary: return new_bytes(token.bytes);
      case Type::List: return list(token.word, reader, depth + 1);
      case Type::Map: return dict(token.word, reader, depth + 1);
      case Type::Extension: return extension(Extension(token.word), token.bytes, depth);
    }
    __builtin_unreachable();
  }

  static nb::object text(Bytes utf8) {
    if (utf8.size() == 1 && utf8[0] < 0x80) return own(PyUnicode_FromOrdinal(utf8[0]));
    return new_text(utf8);
  }

  // Each item takes a byte at least, so all containers together cannot hold more items than the structure has bytes.
  void enter(uint64_t items, int depth) {
    check_depth(depth);
    if (items > unclaimed_) fail(Fault::Corrupt, "a container claims more items than the message holds");
    unclaimed_ -= items;
  }

  [[gnu::noinline]] nb::object list(uint64_t size, Reader& reader, int depth) {
    enter(size, depth);
    nb::object list = new_list(size);
    for (size_t index = 0; index < size; ++index) put(list, index, value(reader.next(), reader, depth));
    return list;
  }

  [[gnu::noinline]] nb::object dict(uint64_t size, Reader& reader, int depth) {
    enter(2 * size, depth);
    const nb::object keys = usual_keys.keys_for(size);
    nb::object dict = keys ? usual_keys.new_dict() : new_dict(size);
    size_t done = 0;
    if (keys) {
      for (; done < size; ++done) {
        PyObject* const key = PyList_GET_ITEM(keys.ptr(), done);
        Reader ahead = reader;
        if (const Token token = ahead.next();
            token.type != Type::Text || !same_name(as_text(token.bytes), ascii_of(key)))
          break;
        reader = ahead;
        put(dict, key, value(reader.next(), reader, depth));
      }
      if (done == size) return dict;
      for (size_t rest = done; rest < size; ++rest)
        check(PyDict_DelItem(dict.ptr(), PyList_GET_ITEM(keys.ptr(), rest)));
    }
    for (; done < size; ++done) {
      const Token token = reader.next();
      const nb::object key = token.type == Type::Text ? name_to_str(as_text(token.bytes)) : value(token, reader, depth);
      if (PyDict_SetItem(dict.ptr(), key.ptr(), value(reader.next(), reader, depth).ptr()) < 0) unhashable();
    }
    if (uint64_t(PyDict_GET_SIZE(dict.ptr())) != size) fail(Fault::Corrupt, "a dict in the message repeats a key");
    usual_keys.missed(dict);
    return dict;
  }

  [[noreturn]] static void unhashable() {
    if (!PyErr_ExceptionMatches(PyExc_TypeError) && !PyErr_ExceptionMatches(PyExc_ValueError)) throw nb::python_error();
    PyErr_Clear();
    fail(Fault::Corrupt, "a key or a member of a set in the message cannot be hashed");
  }

  nb::object items(Bytes payload, int depth) {
    Reader reader(payload);
    const Token token = reader.next();
    if (token.type != Type::List) fail(Fault::Corrupt, "a container in the message holds no list");
    nb::object found = list(token.word, reader, depth + 1);
    if (!reader.done()) fail(Fault::Corrupt, "a container in the message is longer than its items");
    return found;
  }

  [[gnu::noinline]] nb::object extension(Extension code, Bytes payload, int depth) {
    switch (code) {
      case Extension::Array: return array(ArrayHeader(payload));
      case Extension::Tuple: return own(PyList_AsTuple(items(payload, depth).ptr()));
      case Extension::Set:
      case Extension::FrozenSet: {
        PyObject* const set = (code == Extension::Set ? PySet_New : PyFrozenSet_New)(items(payload, depth).ptr());
        if (!set) unhashable();
        return nb::steal(set);
      }
      case Extension::BigInteger:
        return nb::handle(&PyLong_Type).attr("from_bytes")(new_bytes(payload), "little", "signed"_a = true);
      case Extension::Complex:
        if (payload.size() != 16) break;
        return own(PyComplex_FromDoubles(load<double>(&payload[0]), load<double>(&payload[8])));
      case Extension::Scalar: {
        if (payload.empty() || payload[0] >= kPlainDtypes || payload.size() != 1u + kItemSizes[payload[0]]) break;
        alignas(16) uint8_t bytes[16];
        copy_bytes(bytes, payload.subspan(1));
        return own(PyArray_Scalar(bytes, plain_dtype(payload[0]), nullptr));
      }
      case Extension::Blob: {
        Reader reader(payload);
        const bool is_text = reader.take(1)[0];
        const Bytes bytes = claim(reader.next_count()).bytes;
        if (options_.detached && !bytes.empty())
          if (const auto found = options_.detached->find(bytes.data()); found != options_.detached->end())
            return bytes_object_of(found->second);
        return is_text ? decode_text(bytes) : new_bytes(bytes);
      }
      case Extension::Object: {
        const nb::object parts = items(payload, depth);
        if (nb::len(parts) != 2) break;
        return call(message_hooks().restore, items_of(parts)[0], items_of(parts)[1], nb::bool_(options_.allow_pickle));
      }
    }
    fail(Fault::Format,
         "the message has an unknown extension. It is damaged, or needs a newer bale: upgrade to read it");
  }

  Segment claim(uint64_t size) {
    const Extent extent = data_.claim(size);
    while (extent.start - segment_start_ >= segments_[0].bytes.size() && segments_.size() > 1) {
      segment_start_ += segments_[0].bytes.size();
      segments_ = segments_.subspan(1);
    }
    const Segment& segment = segments_[0];
    if (extent.end - segment_start_ > segment.bytes.size()) throw std::length_error("the buffers must be joined");
    return {segment.bytes.subspan(extent.start - segment_start_, size), segment.owner, segment.is_writable};
  }

  nb::object array(const ArrayHeader& header) {
    nb::object held;
    if (header.code >= kPlainDtypes || header.flags & kBigEndian)
      held = call(message_hooks().dtype_of, nb::int_(header.code), nb::int_(header.parameter),
                  nb::bool_(header.flags & kBigEndian));
    PyArray_Descr* const dtype = held ? reinterpret_cast<PyArray_Descr*>(held.ptr()) : plain_dtype(header.code);
    if (size_t(PyDataType_ELSIZE(dtype)) != header.item_size) fail(Fault::Corrupt, "an array has an impossible dtype");
    const Segment stored = claim(header.stored_size);
    const std::span shape(reinterpret_cast<const npy_intp*>(header.shape), header.rank);
    const size_t width = packed_width(header.flags);
    const int order = header.flags & kFortran ? NPY_ARRAY_F_CONTIGUOUS : 0;
    nb::object array;
    if (width || stored.bytes.size() < options_.smallest_view) {
      array = new_array(dtype, shape, order);
      const ReleaseGilFor work(stored.bytes.size() / 16);
      if (width) unpack(stored.bytes, width, header.item_size, array_data(array));
      else copy_bytes(array_data(array), stored.bytes);
    } else {
      array = view_of(stored.bytes.data(), dtype, shape, order | (stored.is_writable ? NPY_ARRAY_WRITEABLE : 0),
                      stored.owner);
    }
    return header.flags & kTensor && options_.makes_tensors ? call(message_hooks().to_tensor, array) : array;
  }

  std::span<const Segment> segments_;
  uint64_t segment_start_ = 0;
  DataCursor data_;
  uint64_t unclaimed_;
  Interruptible work_;
  const DecodeOptions& options_;
};

// A memoryview keeps a bytearray from being resized while arrays point into it.
Segment segment_of(nb::handle buffer, nb::object& keep) {
  if (PyBytes_CheckExact(buffer.ptr())) return {bytes_of(buffer), buffer};
  keep = own(PyMemoryView_GetContiguous(buffer.ptr(), PyBUF_READ, 'C'));
  const Py_buffer* const view = PyMemoryView_GET_BUFFER(keep.ptr());
  return {{static_cast<const uint8_t*>(view->buf), size_t(view->len)}, keep, !view->readonly};
}

nb::object loads(nb::handle data, bool copy, bool makes_tensors, bool allow_pickle) {
  const DecodeOptions options{makes_tensors, allow_pickle, copy ? SIZE_MAX : 0};
  nb::object joined, keep;
  if (PyList_Check(data.ptr()) || PyTuple_Check(data.ptr())) {
    const nb::object buffers = own(PySequence_Tuple(data.ptr()));
    std::vector<nb::object> kept(nb::len(buffers));
    std::vector<Segment> segments;
    for (const nb::handle buffer : buffers) segments.push_back(segment_of(buffer, kept[segments.size()]));
    // A transport may have cut the message in other places than `dump_buffers` did.
    const Bytes head = segments.empty() ? Bytes() : segments[0].bytes;
    if (head.size() >= kHeaderSize && load<uint64_t>(&head[4]) <= head.size() - kHeaderSize) try {
        return decode_message(segments, options);
      } catch (const std::length_error&) {
      }
    data = joined = nb::bytes("").attr("join")(buffers);
  }
  const Segment segment = segment_of(data, keep);
  return decode_message({&segment, 1}, options);
}

nb::object loads_as_stored(nb::handle data) { return loads(data, false, true, false); }

nb::object loads_with_options() {
  static PyObject* function = nullptr;
  if (!function)
    function = nb::object(nb::module_::import_("bale.message.codec").attr("loads_with_options")).release().ptr();
  return nb::borrow(function);
}

}  // namespace

nb::object decode_text(Bytes utf8) {
  if (PyObject* text = PyUnicode_DecodeUTF8(as_text(utf8).data(), Py_ssize_t(utf8.size()), nullptr))
    return nb::steal(text);
  if (!PyErr_ExceptionMatches(PyExc_UnicodeError)) throw nb::python_error();
  PyErr_Clear();
  fail(Fault::Corrupt, "a string is not UTF-8");
}

nb::object decode_message(std::span<const Segment> segments, const DecodeOptions& options) {
  const Bytes structure = structure_of(segments[0].bytes);
  uint64_t size = 0;
  for (const Segment& segment : segments) size += segment.bytes.size();
  Decoder decoder(segments, {kHeaderSize + structure.size(), size}, structure.size(), options);
  Reader reader(structure);
  nb::object value;
  if (options.selection && !options.selection->is_everything()) {
    const Token token = reader.next();
    if (token.type != Type::Map) fail(Fault::Schema, "fields= needs records that are dicts");
    value = decoder.selected(token, reader, "", 0);
  } else {
    value = decoder.value(reader, 0);
  }
  if (!reader.done()) fail(Fault::Corrupt, "the message's structure holds more than one value");
  decoder.data().expect_end();
  return value;
}

nb::object decode_part(Bytes whole, Bytes structure, uint64_t data_offset, const DecodeOptions& options) {
  const Segment segment{whole, {}};
  Reader reader(structure);
  return Decoder({&segment, 1}, {data_offset, whole.size()}, structure.size(), options).value(reader, 0);
}

void bind_message_decoder(nb::module_& module) {
  module.def("load_message", loads);
  def_with_quick_path<loads_as_stored, loads_with_options>(
      module, "loads",
      "loads(data, *, copy=False, arrays='stored', allow_pickle=False)\n--\n\n"
      "Decode a message, given as one buffer or a list of them. No code that it names runs without `allow_pickle`.\n\n"
      "Unless `copy` is set, arrays are views of `data`, and read-only if that is. A tensor is copied out of "
      "read-only\n"
      "data, since torch cannot mark it so.");
}

}  // namespace bale::python
