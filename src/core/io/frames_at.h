// Reading and checking frames of one record each, whose places in a file are known from an index.
#pragma once

#include "io/cold_reads.h"
#include "io/sparse_read.h"

namespace bale::io {

// How a format frames a record. Each check returns where in the frame the payload lies, or nothing unless the frame is
// intact and holds the record with this number (if the format stores numbers).
struct FrameCheck {
  // `frame` was read from `offset` in the file.
  std::optional<Extent> (*check)(Bytes frame, uint64_t offset, int64_t number);
  // For the read of one frame. These two are null if the format has no blobs to detach.
  void (*detach_blobs)(SparseRead& read) = nullptr;
  // Also reads the blobs, which must have been allocated.
  std::optional<Extent> (*check_sparse)(const SparseRead& read, int64_t number) = nullptr;
};

// For formats in which a record's place holds nothing but its payload.
extern const FrameCheck kNoCheck;

// Frames of one file, which are put back to back at `to`.
struct FramesAt {
  const FrameCheck& format;
  std::span<const Extent> places;
  std::span<const int64_t> numbers;
  uint8_t* to;

  // Whether the frames are large enough that looking for blobs pays.
  bool may_have_blobs() const;

  // Reads each frame that has blobs to detach, except for those blobs, and adds it to `reads`.
  void start_sparse_reads(ColdReads& file, std::vector<SparseRead>& reads) const;

  // Reads all else, and the blobs of `sparse_reads`, which must have been allocated. Sets where each payload lies,
  // counting from `to`. Returns false if any frame could not be read or failed its check.
  bool read(ColdReads& file, std::span<SparseRead> sparse_reads, std::span<Extent> payloads) const;
};

}  // namespace bale::io
