// What the bindings of messages share.
#pragma once

#include "message/reader.h"
#include "python/support.h"

namespace bale::python {

// The functions of bale.message.hooks, for the types that the core does not handle itself.
struct MessageHooks {
  nb::object reduce, restore, code_of, dtype_of, has_code, to_tensor;
};
const MessageHooks& message_hooks();

PyArray_Descr* plain_dtype(uint8_t code);
// Returns kPlainDtypes for any dtype but a plain number in native order.
uint8_t plain_code(PyArray_Descr* dtype);

struct DecodeOptions {
  bool makes_tensors = false, allow_pickle = false;
  // Smaller arrays are copied. Others are views of the input.
  size_t smallest_view = SIZE_MAX;
  const Selection* selection = nullptr;
  // Each is all of a bytes object.
  const message::DetachedBlobs* detached = nullptr;
};

// One buffer of a message. Views of it keep `owner` alive.
struct Segment {
  Bytes bytes;
  nb::handle owner;
  bool is_writable = false;
};

nb::object decode_message(std::span<const Segment> segments, const DecodeOptions& options);

// One value from the middle of a message's structure.
nb::object decode_part(Bytes whole, Bytes structure, uint64_t data_offset, const DecodeOptions& options);

nb::object decode_text(Bytes utf8);

}  // namespace bale::python
