// Reading and checking the records in a range of a local TFRecord file.
#pragma once

#include "io/frame_range.h"

namespace bale::io {

// Both are offsets in the buffer.
struct TfrecordRange {
  Extent frames;
  std::vector<Extent> payloads;
};

// The blobs that it detaches are the large bytes values of Examples.
TfrecordRange read_tfrecord_range(const FrameRange& request, uint64_t max_length);

}  // namespace bale::io
