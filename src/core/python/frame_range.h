// Reading the frames that begin in a range of a file, for any framing.
//
// A Framing has these, in which `at` is how far into the range `bytes` lies:
// - `find(bytes, at)`, the first place in `bytes` that holds a header;
// - `size(bytes, at)`, the size of the frame whose header `bytes` begins with, or else 0;
// - `scan(bytes, at)`, which takes note of the intact frames that `bytes` begins with, and returns where they end;
// - `detach_blobs(read, frame)`, and `take(read, frame)`, which takes note of that frame if it is intact.
#pragma once

#include "python/sparse_read.h"

namespace bale::python {

struct FrameRange {
  // The bytes from the start of the range, and where among them the intact frames begin and end.
  nb::object data;
  Extent frames;
  // Set if it has detached blobs.
  std::optional<SparseRead> sparse = {};

  // A dict for each payload, or nothing if no blob was detached.
  nb::list blobs_of(std::span<const Extent> payloads) const {
    nb::list blobs;
    for (const Extent payload : payloads.first(sparse ? payloads.size() : 0)) blobs.append(sparse->blobs_in(payload));
    return blobs;
  }
};

// Finds the frames from `at` to `size`, and their blobs. It gives up at once unless the first frame has a blob.
template <class Framing>
std::vector<Extent> find_sparse_frames(SparseRead& read, size_t at, size_t size, const Framing& framing) {
  std::vector<Extent> frames;
  while (at < size && read.load(at + Framing::kHeaderSize)) {
    const Extent frame{at, at + framing.size(read.from(at), at)};
    if (frame.end == at || frame.end > read.size()) break;
    if (frame.end - at >= kSmallestDetached) framing.detach_blobs(read, frame);
    if (!read.has_blobs() || !read.load(frame.end)) break;
    at = frames.emplace_back(frame).end;
  }
  return frames;
}

// Checks each piece as it arrives, while it is still in the core's cache. The last frame may end up to `kOverhang`
// bytes past the range, and before `file_end`. A failed read only ends the frames early; the ordinary scan explains it.
template <class Framing>
FrameRange read_frame_range(int descriptor, Extent range, uint64_t file_end, Framing& framing, bool detaches) {
  constexpr size_t kPiece = 256 << 10, kFirstPiece = 32 << 10, kOverhang = 256 << 10, kHeader = Framing::kHeaderSize;
  if (range.start > range.end || range.end > file_end) throw nb::value_error("the range lies outside the file");
  const size_t size = range.end - range.start, capacity = std::min<uint64_t>(size + kOverhang, file_end - range.start);
  FrameRange result{new_array(NPY_UINT8, {capacity}), {}};
  uint8_t* const data = array_data(result.data);
  std::optional<ReleaseGil> released(std::in_place);

  size_t filled = 0;
  const auto fill_to = [&](size_t end) {
    const Extent rest{range.start + filled, range.start + end};
    if (end > capacity || end <= filled || read_fully(descriptor, data + filled, rest) != ssize_t(end - filled))
      return false;
    filled = end;
    return true;
  };
  const auto from = [&](size_t at) { return Bytes(data + at, filled - at); };

  // With this much, each header that begins in the range is whole, and no later one is.
  const size_t enough = std::min(size + kHeader - 1, capacity);
  size_t at = 0;
  for (std::optional<size_t> found; !found;) {
    if (!fill_to(std::min(filled + kFirstPiece, enough))) return result;
    found = framing.find(from(at), at);
    at = found ? at + *found : filled - std::min(filled, kHeader - 1);
  }
  result.frames = {at, at};

  SparseRead read(descriptor, range.start, {data, capacity}, filled);
  if (const auto frames = find_sparse_frames(read, at, detaches ? size : 0, framing); !frames.empty()) {
    released.reset();
    result.sparse.emplace(std::move(read)).allocate();
    const ReleaseGil checking;
    for (const Extent frame : frames) {
      if (!framing.take(*result.sparse, frame)) break;
      result.frames.end = frame.end;
    }
    return result;
  }
  do at += framing.scan(from(at), at);
  while (fill_to(std::min(filled / kPiece * kPiece + kPiece, enough)));
  if (at < size && fill_to(at + framing.size(from(at), at))) at += framing.scan(from(at), at);
  result.frames.end = at;
  return result;
}

}  // namespace bale::python
