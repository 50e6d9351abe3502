// TensorFlow's TensorProto, as `tf.io.serialize_tensor` and `tf.make_tensor_proto` write it.
//
// Fields: 1 dtype; 2 shape {2 repeated dim {1 size}}; 4 little-endian row-major data; or one typed list instead.
#pragma once

#include "columns/buffers.h"
#include "columns/string.h"

namespace bale::tfrecord {

// Tensors of one dtype and rank, back to back.
struct Tensors {
  // NumPy's name for the dtype, or "object" for strings.
  std::string_view dtype;
  size_t rank = 0;
  Vector<int64_t> shapes;
  columns::Numbers numbers;
  // The long ones point into the messages.
  Vector<columns::String> strings;
};

// Throws Format for what is no tensor, Schema if dtypes or ranks differ, and Limit for a tensor over `max_size`.
Tensors parse_tensors(std::span<const columns::String> messages, uint64_t max_size);

}  // namespace bale::tfrecord
