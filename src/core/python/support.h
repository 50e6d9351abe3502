// What every binding needs: Python's and NumPy's C interfaces, and owning wrappers around them.
//
// nanobind binds the functions. Objects that are made by the million go through the C interfaces directly.
#pragma once

#include <nanobind/nanobind.h>

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL bale_numpy_api
#ifndef BALE_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>

#include <unistd.h>

#include <deque>
#include <optional>
#include <vector>

#include "base/memory.h"
#include "columns/selection.h"

namespace bale::python {

namespace nb = nanobind;
using namespace nb::literals;

// Takes over the result of a C function that returns a new reference, or null with an exception set.
inline nb::object own(PyObject* result) {
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

inline void check(int status) {
  if (status < 0) throw nb::python_error();
}

// At exit, Python ends a daemon thread that asks for the GIL by unwinding it. Our destructors would then free objects
// without the GIL, so the thread stays here instead, as it does from Python 3.14 on. `step` itself throws nothing.
template <class Step>
auto without_unwinding(Step&& step) noexcept {
  try {
    return step();
  } catch (...) {
    for (;;) pause();
  }
}

// Calls a function that is written in Python.
template <class... Arguments>
nb::object call(nb::handle function, const Arguments&... arguments) {
  PyObject* const all[] = {nb::handle(arguments).ptr()...};
  return own(without_unwinding([&] { return PyObject_Vectorcall(function.ptr(), all, std::size(all), nullptr); }));
}

class ReleaseGil {
 public:
  ReleaseGil() = default;
  ReleaseGil(const ReleaseGil&) = delete;
  ~ReleaseGil() {
    without_unwinding([&] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

// Lets Ctrl-C through. The caller need not hold the GIL.
inline void check_signals() {
  const PyGILState_STATE state = without_unwinding(PyGILState_Ensure);
  const int status = PyErr_CheckSignals();
  std::optional<nb::python_error> error;
  if (status < 0) error.emplace();
  PyGILState_Release(state);
  if (error) throw std::move(*error);
}

// The same for a loop over values, once in many calls. A signal's handler may run any code.
class Interruptible {
 public:
  void step() {
    if (++steps_ % 8192 == 0) [[unlikely]]
      check_signals();
  }

 private:
  unsigned steps_ = 0;
};

// Holds the memory of a contiguous bytes-like object in place.
class Buffer {
 public:
  explicit Buffer(nb::handle object) { check(PyObject_GetBuffer(object.ptr(), &view_, PyBUF_SIMPLE)); }
  ~Buffer() { PyBuffer_Release(&view_); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  Bytes bytes() const { return {static_cast<const uint8_t*>(view_.buf), size_t(view_.len)}; }

  bool is_writable() const { return !view_.readonly; }

  Bytes slice(Extent extent) const {
    if (extent.start > extent.end || extent.end > bytes().size()) throw nb::index_error("extent outside the buffer");
    return bytes().subspan(extent.start, extent.end - extent.start);
  }

 private:
  Py_buffer view_;
};

// Lets other threads run, unless the work is so little that getting the GIL back would take longer.
class ReleaseGilFor {
 public:
  explicit ReleaseGilFor(size_t bytes) {
    if (bytes >= 32 << 10) released_.emplace();
  }

 private:
  std::optional<ReleaseGil> released_;
};

inline PyArrayObject* as_array(nb::handle object) { return reinterpret_cast<PyArrayObject*>(object.ptr()); }
inline uint8_t* array_data(nb::handle array) { return static_cast<uint8_t*>(PyArray_DATA(as_array(array))); }
inline std::span<uint8_t> buffer_of(nb::handle array) {
  return {array_data(array), size_t(PyArray_NBYTES(as_array(array)))};
}
inline uint8_t* bytes_data(nb::handle bytes) { return reinterpret_cast<uint8_t*>(PyBytes_AS_STRING(bytes.ptr())); }
inline Bytes bytes_of(nb::handle bytes) { return {bytes_data(bytes), size_t(PyBytes_GET_SIZE(bytes.ptr()))}; }

// The reverse of `bytes_of`.
inline nb::object bytes_object_of(Bytes bytes) {
  return nb::borrow(reinterpret_cast<const PyObject*>(bytes.data() - offsetof(PyBytesObject, ob_sval)));
}

inline nb::object new_bytes(size_t size) { return own(PyBytes_FromStringAndSize(nullptr, Py_ssize_t(size))); }
inline nb::object new_bytes(Bytes data) {
  return own(PyBytes_FromStringAndSize(as_text(data).data(), Py_ssize_t(data.size())));
}
inline nb::object new_list(size_t size) { return own(PyList_New(Py_ssize_t(size))); }
inline nb::object new_dict(size_t expected_size) { return own(_PyDict_NewPresized(Py_ssize_t(expected_size))); }

// Of a list or tuple.
inline std::span<PyObject* const> items_of(nb::handle list) {
  return {PySequence_Fast_ITEMS(list.ptr()), size_t(PySequence_Fast_GET_SIZE(list.ptr()))};
}

// Fills a place in a list that `new_list` made.
inline void put(nb::handle list, size_t index, nb::object item) {
  PyList_SET_ITEM(list.ptr(), Py_ssize_t(index), item.release().ptr());
}

// Fills the places that are still empty.
inline void fill_gaps(nb::handle list, nb::handle filler) {
  Py_ssize_t gaps = 0;
  for (PyObject*& item : std::span(PySequence_Fast_ITEMS(list.ptr()), items_of(list).size())) {
    gaps += !item;
    item = item ? item : filler.ptr();
  }
  for (; gaps; --gaps) filler.inc_ref();
}

inline void put(nb::handle dict, nb::handle key, nb::handle value) {
  check(PyDict_SetItem(dict.ptr(), key.ptr(), value.ptr()));
}

// An uninitialised, writable array. Large ones reuse the memory of those that were freed.
nb::object new_array(PyArray_Descr* dtype, std::span<const npy_intp> shape, int order = 0);
nb::object new_array(int type_number, std::initializer_list<size_t> shape);

// Writable arrays that take over memory.
nb::object array_over(Allocation allocation, PyArray_Descr* dtype, std::span<const npy_intp> shape, int order = 0);
nb::object int64s_over(Vector<int64_t> values);

// Arrays over the memory of `owner`, which they keep alive.
nb::object view_of(const uint8_t* data, PyArray_Descr* dtype, std::span<const npy_intp> shape, int flags,
                   nb::handle owner);
nb::object view_of(Bytes bytes, nb::handle owner, bool is_writable);

// Uninitialised.
nb::object new_large_bytes(size_t size);

// Makes bytes objects while holding the GIL, and fills the large ones later, without it.
class LateCopies {
 public:
  nb::object new_bytes(Bytes value);
  void run() const;

 private:
  std::vector<std::pair<Bytes, nb::object>> copies_;
  size_t total_size_ = 0;
  uintptr_t last_address_ = 0;
};

nb::object extents_to_array(std::span<const Extent> extents);
std::span<const Extent> extents_of(nb::handle array);
std::span<const int64_t> int64s_of(nb::handle array);

// The records of several blocks, given as a list of (data, extents, ...). `order` is None, or the rows to pick.
class Payloads {
 public:
  Payloads(nb::list blocks, nb::handle order);
  std::span<const Bytes> all() const { return payloads_; }
  size_t total_size() const { return total_size_; }

 private:
  std::deque<Buffer> buffers_;
  std::vector<Bytes> payloads_;
  size_t total_size_ = 0;
};

// A field's name as a str, from a cache, its hash already known. Bytes that are not UTF-8 become surrogates.
nb::object name_to_str(std::string_view name);

inline std::string_view ascii_of(PyObject* text) {
  return {reinterpret_cast<const char*>(reinterpret_cast<PyASCIIObject*>(text) + 1),
          size_t(PyUnicode_GET_LENGTH(text))};
}

std::string_view encode_name(nb::handle text, std::vector<nb::object>& keep);

// The reverse of `name_to_str`. `keep` holds the bytes if the str itself cannot.
inline std::string_view str_to_name(nb::handle text, std::vector<nb::object>& keep) {
  return PyUnicode_IS_COMPACT_ASCII(text.ptr()) ? ascii_of(text.ptr()) : encode_name(text, keep);
}

// From a sequence of paths, or None for everything.
Selection selection_of(nb::handle fields);

// Runs `work`. If it fails over a value, puts `name()` ahead of the path of the field in the error.
template <class Name, class Work>
[[gnu::always_inline]] inline void within(Name&& name, Work&& work) {
  try {
    work();
  } catch (Error& error) {
    std::vector<nb::object> keep;
    if (error.fault != Fault::Limit)
      error.field =
          std::string(str_to_name(nb::str(nb::handle(name())), keep)) + (error.field.empty() ? "" : "/") + error.field;
    throw;
  } catch (nb::python_error& error) {
    if (nb::hasattr(error.value(), "_within")) error.value().attr("_within")(name());
    throw;
  }
}

// Sets Python's exception for the one that is being handled, as nanobind would.
void raise_current_in_python();

// A function of the module that hands the calls with one argument and no keyword to `quick`, and all others to
// `general()`. For a small message, nanobind's dispatch or a function in Python would take as long as the work.
template <nb::object (*quick)(nb::handle), nb::object (*general)()>
void def_with_quick_path(nb::module_& module, const char* name, const char* doc) {
  const auto dispatch = [](PyObject*, PyObject* const* arguments, Py_ssize_t count, PyObject* keywords) -> PyObject* {
    try {
      if (count == 1 && !keywords) return quick(arguments[0]).release().ptr();
      return PyObject_Vectorcall(general().ptr(), arguments, size_t(count), keywords);
    } catch (const std::exception&) {
      raise_current_in_python();
      return nullptr;
    }
  };
  static PyMethodDef methods[] = {{name, std::bit_cast<PyCFunction>(+dispatch), METH_FASTCALL | METH_KEYWORDS, doc},
                                  {}};
  check(PyModule_AddFunctions(module.ptr(), methods));
}

void bind_spans(nb::module_& module);
void bind_values_to_columns(nb::module_& module);
void bind_columns_to_values(nb::module_& module);
void bind_selection(nb::module_& module);
void bind_message_encoder(nb::module_& module);
void bind_message_decoder(nb::module_& module);
void bind_bale_frames(nb::module_& module);
void bind_bale_records(nb::module_& module);
void bind_file_set(nb::module_& module);
void bind_frame_index(nb::module_& module);
void bind_record_decoder(nb::module_& module);
void bind_litdata_items(nb::module_& module);
void bind_wire(nb::module_& module);
void bind_docarray_documents(nb::module_& module);
void bind_unpickler(nb::module_& module);
void bind_interrupts(nb::module_& module);
void bind_primitives(nb::module_& module);
void bind_tfrecord_frames(nb::module_& module);
void bind_example_decoder(nb::module_& module);
void bind_example_encoder(nb::module_& module);
void bind_json_decoder(nb::module_& module);
void bind_csv_decoder(nb::module_& module);
void bind_images(nb::module_& module);
void bind_key_table(nb::module_& module);
void bind_views(nb::module_& module);
void bind_tables(nb::module_& module);
void bind_riegeli_chunks(nb::module_& module);
void bind_tar_members(nb::module_& module);
void bind_mds_encoder(nb::module_& module);
void bind_pickle_emitter(nb::module_& module);

}  // namespace bale::python
