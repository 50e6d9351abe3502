// Reading and checking the records of a local .bale file, either by their places or all those in a range.
#pragma once

#include "io/frame_range.h"
#include "io/frames_at.h"

namespace bale::io {

extern const FrameCheck kBaleCheck;

// Reads the frame at `place` into `to`. Returns its payload there, if it is intact and is the record numbered `row`.
std::optional<Extent> read_bale_record(int descriptor, Extent place, int64_t row, uint8_t* to, BlobStore& blobs);

// The same for many frames, which are put back to back. If `blobs` is null, none are detached.
std::optional<std::vector<Extent>> read_bale_records(int descriptor, std::span<const Extent> places,
                                                     std::span<const int64_t> rows, uint8_t* to, BlobStore* blobs);

struct BaleRange {
  // Where in the buffer the frames begin and end.
  Extent frames;
  // For each record: its payload in the buffer, its number, and the offset of its frame in the file.
  std::vector<Extent> payloads = {};
  std::vector<uint64_t> numbers = {}, offsets = {};
};

// The frames stop at damage, at a group of records, or at a kind of frame that this version does not know.
BaleRange read_bale_range(const FrameRange& request, uint64_t max_record_size);

}  // namespace bale::io
