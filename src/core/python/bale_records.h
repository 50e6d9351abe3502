// Finding the records of a .bale file by number.
#pragma once

#include "formats/balefile/frames.h"
#include "python/sparse_read.h"

namespace bale::python {

// Where a row's frame is, or an empty extent if its page is None. Page `offsets[i]` begins with row `firsts[i]`.
Extent place_of(nb::handle firsts, const nb::list& offsets, int64_t row);

// For a read of one frame: whether it has blobs to detach, and all the rest has arrived.
bool find_blobs_of_frame(SparseRead& read);

// The frame, if it is intact. Its blobs must have been allocated.
std::optional<balefile::Frame> read_sparse_frame(const SparseRead& read, uint64_t offset);

}  // namespace bale::python
