// Reading the frames that begin in a range of a file, for any framing.
#pragma once

#include "python/support.h"

namespace bale::python {

struct FrameRange {
  // The bytes from the start of the range, and where among them the intact frames begin and end.
  nb::object data;
  Extent frames;
};

// Checks each piece as it arrives, while it is still in the core's cache. The last frame may end up to `kOverhang`
// bytes past the range, and before `file_end`. A failed read only ends the frames early; the ordinary scan explains it.
//
// A Framing has `find(bytes, at)`, the first place in `bytes` that holds a header, `size(bytes, at)`, the size of the
// frame whose header `bytes` begins with or else 0, and `scan(bytes, at)`, which takes note of the intact frames that
// `bytes` begins with and returns where they end. `at` is how far into the range `bytes` lies.
template <class Framing>
FrameRange read_frame_range(int descriptor, Extent range, uint64_t file_end, Framing& framing) {
  constexpr size_t kPiece = 256 << 10, kOverhang = 256 << 10, kHeader = Framing::kHeaderSize;
  if (range.start > range.end || range.end > file_end) throw nb::value_error("the range lies outside the file");
  const size_t size = range.end - range.start, capacity = std::min<uint64_t>(size + kOverhang, file_end - range.start);
  FrameRange result{new_array(NPY_UINT8, {capacity}), {}};
  uint8_t* const data = array_data(result.data);
  const ReleaseGil released;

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
    if (!fill_to(std::min(filled + kPiece, enough))) return result;
    found = framing.find(from(at), at);
    at = found ? at + *found : filled - std::min(filled, kHeader - 1);
  }
  result.frames.start = at;
  do at += framing.scan(from(at), at);
  while (fill_to(std::min(filled + kPiece, enough)));
  if (at < size && fill_to(at + framing.size(from(at), at))) at += framing.scan(from(at), at);
  result.frames.end = at;
  return result;
}

}  // namespace bale::python
