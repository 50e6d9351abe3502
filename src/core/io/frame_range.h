// Reading the frames that begin in a range of a file, for any format that is a sequence of checksummed frames.
//
// A Framing describes the format, and collects the frames. In its methods, `at` is the offset of `bytes` in the range:
// - `find(bytes, at)` returns the first offset in `bytes` that holds a header;
// - `size(bytes, at)` returns the size of the frame whose header `bytes` begins with, or else 0;
// - `scan(bytes, at)` collects the intact frames that `bytes` begins with, and returns where they end;
// - `detach_blobs(read, frame)` detaches a frame's blobs;
// - `take(read, frame)` reads those blobs, and collects the frame if it is intact.
#pragma once

#include "io/read.h"
#include "io/sparse_read.h"

namespace bale::io {

struct FrameRange {
  int descriptor;
  // The frames that begin here are wanted.
  Extent range;
  // For the file's bytes from the start of the range on. Its size comes from `buffer_size`.
  std::span<uint8_t> buffer;
  // Null if no blobs are to be detached.
  BlobStore* blobs;

  // The last frame may end a little past the range.
  static size_t buffer_size(Extent range, uint64_t file_end) {
    constexpr size_t kOverhang = 256 << 10;
    if (range.start > range.end || range.end > file_end) throw std::invalid_argument("the range lies outside the file");
    return std::min<uint64_t>(range.size() + kOverhang, file_end - range.start);
  }
};

// Finds the frames from `at` to `size`, and their blobs. It gives up at once unless the first frame has a blob.
template <class Framing>
std::vector<Extent> find_sparse_frames(SparseRead& read, size_t at, size_t size, const Framing& framing) {
  std::vector<Extent> frames;
  while (at < size && read.load(at + Framing::kHeaderSize)) {
    const Extent frame{at, at + framing.size(read.from(at), at)};
    if (frame.end == at || frame.end > read.size()) break;
    if (frame.size() >= kSmallestDetached) framing.detach_blobs(read, frame);
    if (!read.has_blobs() || !read.load(frame.end)) break;
    at = frames.emplace_back(frame).end;
  }
  return frames;
}

// Returns where in the buffer the intact frames begin and end. Each piece is checked as it arrives, while it is still
// in the processor's cache. A failed read only ends the frames early; the ordinary scan then reports the cause.
template <class Framing>
Extent read_frame_range(const FrameRange& request, Framing& framing) {
  constexpr size_t kPiece = 256 << 10, kFirstPiece = 32 << 10, kHeader = Framing::kHeaderSize;
  const uint64_t offset = request.range.start;
  const size_t size = request.range.size(), capacity = request.buffer.size();
  uint8_t* const data = request.buffer.data();

  size_t filled = 0;
  const auto fill_to = [&](size_t end) {
    if (end > capacity || end <= filled) return false;
    if (read_fully(request.descriptor, data + filled, {offset + filled, offset + end}) != ssize_t(end - filled))
      return false;
    filled = end;
    return true;
  };
  const auto from = [&](size_t at) { return Bytes(data + at, filled - at); };

  // With this much, each header that begins in the range is whole, and no later one is.
  const size_t enough = std::min(size + kHeader - 1, capacity);
  size_t at = 0;
  for (std::optional<size_t> found; !found;) {
    if (!fill_to(std::min(filled + kFirstPiece, enough))) return {};
    found = framing.find(from(at), at);
    at = found ? at + *found : filled - std::min(filled, kHeader - 1);
  }
  const size_t first = at;

  SparseRead read(request.descriptor, offset, request.buffer, filled);
  if (const auto frames = find_sparse_frames(read, at, request.blobs ? size : 0, framing); !frames.empty()) {
    SparseRead::allocate_blobs({&read, 1}, *request.blobs);
    for (const Extent frame : frames) {
      if (!framing.take(read, frame)) break;
      at = frame.end;
    }
    return {first, at};
  }
  do at += framing.scan(from(at), at);
  while (fill_to(std::min(filled / kPiece * kPiece + kPiece, enough)));
  if (at < size && fill_to(at + framing.size(from(at), at))) at += framing.scan(from(at), at);
  return {first, at};
}

}  // namespace bale::io
