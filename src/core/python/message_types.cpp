#include <array>

#include "python/message.h"

namespace bale::python {
namespace {

// In the order of the dtype codes.
constexpr int kTypeNumbers[message::kPlainDtypes] = {
    NPY_BOOL,   NPY_INT8,   NPY_INT16,   NPY_INT32,   NPY_INT64,   NPY_UINT8,     NPY_UINT16,
    NPY_UINT32, NPY_UINT64, NPY_FLOAT16, NPY_FLOAT32, NPY_FLOAT64, NPY_COMPLEX64, NPY_COMPLEX128};

constexpr auto kCodes = [] {
  std::array<uint8_t, NPY_HALF + 1> codes{};
  codes.fill(message::kPlainDtypes);
  for (uint8_t code = 0; code < message::kPlainDtypes; ++code) codes[size_t(kTypeNumbers[code])] = code;
  codes[NPY_LONG] = codes[NPY_LONGLONG] = codes[NPY_INT64];
  codes[NPY_ULONG] = codes[NPY_ULONGLONG] = codes[NPY_UINT64];
  return codes;
}();

}  // namespace

const MessageHooks& message_hooks() {
  // Not a guarded static: importing lets go of the GIL, and a thread that waited on the guard would hold it.
  static MessageHooks* hooks = nullptr;
  if (!hooks) {
    const nb::module_ from = nb::module_::import_("bale.message.hooks");
    hooks = new MessageHooks{from.attr("reduce"),   from.attr("restore"),  from.attr("code_of"),
                             from.attr("dtype_of"), from.attr("has_code"), from.attr("array_to_tensor")};
  }
  return *hooks;
}

PyArray_Descr* plain_dtype(uint8_t code) {
  static PyArray_Descr* dtypes[message::kPlainDtypes] = {};
  if (!dtypes[code]) dtypes[code] = PyArray_DescrFromType(kTypeNumbers[code]);
  return dtypes[code];
}

uint8_t plain_code(PyArray_Descr* dtype) {
  const auto number = size_t(dtype->type_num);
  return number < kCodes.size() && PyArray_ISNBO(dtype->byteorder) ? kCodes[number] : message::kPlainDtypes;
}

}  // namespace bale::python
