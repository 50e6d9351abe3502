// Finding the documents in DocArray's two containers. `data` may end anywhere, and only whole documents are found.
#pragma once

#include <vector>

#include "base/bytes.h"

namespace bale::docarray {

// The documents that `data` begins with, in a stream: each follows its size as a big-endian u32.
std::vector<Extent> scan_stream(Bytes data, uint64_t max_count, uint64_t max_size);

struct ArrayScan {
  std::vector<Extent> documents;
  // If there are none: the size of the document that `data` begins, and where it would end. Zeros if it begins none.
  uint64_t size = 0, end = 0;
};

// The documents that `data` begins with, in a `protobuf-array`: each is a protobuf field with the number 1.
ArrayScan scan_array(Bytes data, uint64_t max_size);

}  // namespace bale::docarray
