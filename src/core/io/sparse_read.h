// Reading part of a file so that its large byte strings (blobs) go straight into their final memory.
//
// Everything else is read into one buffer, where each blob leaves a gap. A read has three steps. First `load` and
// `detach` walk forward through the buffer. Then `allocate_blobs` gets memory for the blobs that were detached.
// Last, `check` or `fill_blobs` reads them.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "base/bytes.h"

namespace bale::io {

// For smaller blobs, the extra reads cost more than a copy.
constexpr size_t kSmallestDetached = size_t{48} << 10;

// Provides and owns the memory of blobs.
class BlobStore {
 public:
  // Returns memory as large as each of the gaps, which are in ascending order. It is called once for a buffer at most.
  virtual std::vector<uint8_t*> allocate(std::span<const Bytes> gaps) = 0;

 protected:
  ~BlobStore() = default;
};

class SparseRead {
 public:
  // Enough for the start of most records, up to their first blob.
  static constexpr size_t kHeadSize = 1024;

  // `buffer` is for the file's bytes from `offset` on, and already has the first `filled` of them.
  SparseRead(int descriptor, uint64_t offset, std::span<uint8_t> buffer, size_t filled)
      : descriptor_(descriptor), offset_(offset), buffer_(buffer), filled_(filled) {}

  uint8_t* data() const { return buffer_.data(); }
  size_t size() const { return buffer_.size(); }
  uint64_t offset() const { return offset_; }
  bool has_blobs() const { return !blobs_.empty(); }

  // For a file that has been opened again since the last step.
  void use_descriptor(int descriptor) { descriptor_ = descriptor; }

  // What has arrived from `start` on.
  Bytes from(size_t start) const { return Bytes(buffer_).first(filled_).subspan(std::min(start, filled_)); }

  // Reads up to `end` at least, and returns whether that worked. It reads further ahead the longer no blob has come.
  bool load(size_t end);

  // Leaves a gap for this part of the buffer, if it is large enough.
  void detach(Extent blob);

  // Detaches the blobs of the bale message in this part of the buffer. A malformed message is left to the decoder.
  void detach_blobs_of_message(Extent message);

  // Gets memory for the blobs of several reads, whose buffers are in ascending order.
  static void allocate_blobs(std::span<SparseRead> reads, BlobStore& store);

  // Reads the blobs of a part that was loaded, and returns the part's CRC-32C. Each blob is checked right after it is
  // read, while it is still in the processor's cache.
  std::optional<uint32_t> check(Extent part) const;

  // Reads all blobs. It takes the place of `check` for a format without checksums.
  bool fill_blobs() const;

 private:
  struct Blob {
    Extent gap;
    uint8_t* memory = nullptr;
  };

  bool read(Extent part, uint8_t* to) const;

  int descriptor_;
  uint64_t offset_;
  std::span<uint8_t> buffer_;
  size_t filled_, step_ = kHeadSize;
  std::vector<Blob> blobs_;
};

}  // namespace bale::io
