// Reading and checking the records of a local TFRecord file, either by their places or all those in a range.
#pragma once

#include "io/frame_range.h"
#include "io/frames_at.h"

namespace bale::io {

// The blobs that are detached here are the large bytes values of Examples.
extern const FrameCheck kTfrecordCheck;

// Both are offsets in the buffer.
struct TfrecordRange {
  Extent frames;
  std::vector<Extent> payloads;
};

TfrecordRange read_tfrecord_range(const FrameRange& request, uint64_t max_length);

}  // namespace bale::io
