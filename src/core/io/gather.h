// Reading and checking records from many local files in one call, as a shuffled batch needs them.
#pragma once

#include "io/file_set.h"
#include "io/frames_at.h"

namespace bale::io {

// Three spans of the same length, in any order and with repeats allowed: for each record the index of its file, the
// place of its frame there, and its number there.
struct GatherRequest {
  std::span<const int64_t> files;
  std::span<const Extent> places;
  std::span<const int64_t> numbers;

  // The files in which a place ends before it starts, is larger than `max_size`, or lies outside the file, and those
  // that have not been added. They are in ascending order.
  std::vector<int64_t> unreadable_files(const FileSet& set, uint64_t max_size) const;
};

struct Gathered {
  // Where in the buffer each record's payload lies, in the order of the request.
  std::vector<Extent> payloads;
  // The files that could not be opened or read, have changed, or have a frame that fails its check, in ascending order.
  // If there are any, the payloads are meaningless. The cause is left for the reader of one file to find and explain.
  std::vector<int64_t> failed_files;
};

// The request must have no unreadable files. `to` has room for the `total_size` of its places, and gets the frames by
// file and offset. If `blobs` is null, none are detached. Apart from those that the set keeps, one file is open at
// most.
Gathered gather(FileSet& set, const GatherRequest& request, const FrameCheck& format, uint8_t* to, BlobStore* blobs);

}  // namespace bale::io
