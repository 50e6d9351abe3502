// Reading large items from a local LitData chunk.
#pragma once

#include "io/sparse_read.h"

namespace bale::io {

// Reads the items at `places` back to back into `to`. Returns where each is there, or nothing if a read fails.
// `is_blob` says for each leaf of an item whether it may be detached.
std::optional<std::vector<Extent>> read_litdata_items(int descriptor, std::span<const Extent> places,
                                                      const std::vector<bool>& is_blob, uint8_t* to, BlobStore& blobs);

}  // namespace bale::io
