// NumPy arrays and bytes over the core's memory, and the core's spans over theirs.
#include <cstdlib>

#include "base/bulk_copy.h"
#include "python/support.h"

namespace bale::python {
namespace {

void recycle_capsule(PyObject* capsule) {
  recycle({PyCapsule_GetPointer(capsule, nullptr), reinterpret_cast<size_t>(PyCapsule_GetContext(capsule))});
}

}  // namespace

nb::object new_array(PyArray_Descr* dtype, std::span<const npy_intp> shape, int order) {
  size_t size = size_t(PyDataType_ELSIZE(dtype));
  for (const npy_intp length : shape)
    if (__builtin_mul_overflow(size, size_t(length), &size) || size >> 62) throw std::bad_alloc();
  if (size < kSmallestPooled) {
    Py_INCREF(dtype);
    return own(
        PyArray_NewFromDescr(&PyArray_Type, dtype, int(shape.size()), shape.data(), nullptr, nullptr, order, nullptr));
  }
  return array_over(allocate(size), dtype, shape, order);
}

nb::object array_over(Allocation allocation, PyArray_Descr* dtype, std::span<const npy_intp> shape, int order) {
  if (!allocation.data) allocation = allocate(0);
  const nb::object owner = own(PyCapsule_New(allocation.data, nullptr, recycle_capsule));
  PyCapsule_SetContext(owner.ptr(), reinterpret_cast<void*>(allocation.size));
  return view_of(static_cast<uint8_t*>(allocation.data), dtype, shape, order | NPY_ARRAY_WRITEABLE, owner);
}

nb::object int64s_over(Vector<int64_t> values) {
  static PyArray_Descr* const dtype = PyArray_DescrFromType(NPY_INT64);
  const auto size = npy_intp(values.size());
  return array_over(values.release(), dtype, {&size, 1});
}

nb::object view_of(const uint8_t* data, PyArray_Descr* dtype, std::span<const npy_intp> shape, int flags,
                   nb::handle owner) {
  Py_INCREF(dtype);
  nb::object array = own(PyArray_NewFromDescr(&PyArray_Type, dtype, int(shape.size()), shape.data(), nullptr,
                                              const_cast<uint8_t*>(data), flags, nullptr));
  check(PyArray_SetBaseObject(as_array(array), owner.inc_ref().ptr()));
  return array;
}

nb::object view_of(Bytes bytes, nb::handle owner, bool is_writable) {
  static PyArray_Descr* const dtype = PyArray_DescrFromType(NPY_UINT8);
  const auto size = npy_intp(bytes.size());
  return view_of(bytes.data(), dtype, {&size, 1}, is_writable ? NPY_ARRAY_WRITEABLE : 0, owner);
}

nb::object new_array(int type_number, std::initializer_list<size_t> shape) {
  const nb::object dtype = own(reinterpret_cast<PyObject*>(PyArray_DescrFromType(type_number)));
  return new_array(reinterpret_cast<PyArray_Descr*>(dtype.ptr()),
                   {reinterpret_cast<const npy_intp*>(shape.begin()), shape.size()});
}

nb::object new_large_bytes(size_t size) {
  // glibc hands freed memory straight back to the kernel until it has seen a large block freed. Then it holds on to
  // twice that much. Any program that has dropped a large array is in this state, which halves the time taken here.
  [[maybe_unused]] static const bool is_warm = [] {
    void* volatile block = std::malloc(24 << 20);
    std::free(block);
    return true;
  }();
  return new_bytes(size);
}

nb::object LateCopies::new_bytes(Bytes value) {
  if (value.size() < 1024) return python::new_bytes(value);
  total_size_ += value.size();
  const nb::object& blank = copies_.emplace_back(value, new_large_bytes(value.size())).second;
  // malloc mostly cuts one block after another, and its lock waits for each header to arrive from memory.
  const auto address = reinterpret_cast<uintptr_t>(blank.ptr());
  const uintptr_t step = address - std::exchange(last_address_, address);
  for (const uintptr_t at : {address + 4 * step - 16, address + 4 * step + 32}) prefetch(std::bit_cast<void*>(at));
  return blank;
}

void LateCopies::run() const {
  const ReleaseGilFor work(total_size_ / 8);
  const BulkCopier copier(total_size_);
  for (const auto& [value, blank] : copies_) copier.copy(bytes_data(blank), value);
}

nb::object extents_to_array(std::span<const Extent> extents) {
  nb::object array = new_array(NPY_INT64, {extents.size(), 2});
  copy_bytes(array_data(array), {reinterpret_cast<const uint8_t*>(extents.data()), extents.size_bytes()});
  return array;
}

std::span<const Extent> extents_of(nb::handle object) {
  PyArrayObject* const array = as_array(object);
  if (!PyArray_Check(object.ptr()) || !PyArray_ISCARRAY_RO(array) || !PyArray_ISSIGNED(array) ||
      PyArray_ITEMSIZE(array) != 8 || PyArray_NDIM(array) != 2 || PyArray_DIM(array, 1) != 2)
    throw nb::type_error("extents must be a contiguous int64 array of shape (n, 2)");
  return {static_cast<const Extent*>(PyArray_DATA(array)), size_t(PyArray_DIM(array, 0))};
}

std::span<const int64_t> int64s_of(nb::handle object) {
  PyArrayObject* const array = as_array(object);
  if (!PyArray_Check(object.ptr()) || !PyArray_ISCARRAY_RO(array) || PyArray_ITEMSIZE(array) != 8)
    throw nb::type_error("expected a contiguous int64 array");
  return {reinterpret_cast<const int64_t*>(array_data(object)), size_t(PyArray_SIZE(array))};
}

Payloads::Payloads(nb::list blocks, nb::handle order) {
  for (const nb::handle block : blocks) {
    const Buffer& buffer = buffers_.emplace_back(block[0]);
    for (const Extent extent : extents_of(block[1])) {
      payloads_.push_back(buffer.slice(extent));
      total_size_ += payloads_.back().size();
    }
  }
  if (order.is_none()) return;
  const nb::object rows = own(PyArray_FROMANY(order.ptr(), NPY_INT64, 1, 1, NPY_ARRAY_CARRAY_RO));
  std::vector<Bytes> picked;
  for (const size_t row :
       std::span(reinterpret_cast<const size_t*>(array_data(rows)), size_t(PyArray_SIZE(as_array(rows)))))
    picked.push_back(payloads_.at(row));
  payloads_ = std::move(picked);
}

}  // namespace bale::python
