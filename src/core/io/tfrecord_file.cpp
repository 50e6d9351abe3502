#include "io/tfrecord_file.h"

#include "base/wire.h"
#include "formats/tfrecord/frames.h"

namespace bale::io {
namespace {

// The numbers of the fields that lead from an Example to its features, to one's entry, to that feature, to its list of
// bytes, and to a value.
constexpr uint64_t kPathToValues[] = {1, 1, 2, 1, 1};

// It stops at a field that has no length, which no usual writer makes.
void detach_values(SparseRead& read, Extent message, std::span<const uint64_t> path) {
  if (path.empty()) return read.detach(message);
  for (size_t at = message.start; message.end - at >= kSmallestDetached && read.load(at + 2 * kMaxVarintSize);) {
    const uint8_t *next = read.data() + at, *const end = next + 2 * kMaxVarintSize;
    const uint64_t tag = read_varint(next, end), size = read_varint(next, end);
    at = size_t(next - read.data());
    if (WireType(tag & 7) != WireType::Delimited || size > message.end - at) return;
    if (tag >> 3 == path[0]) detach_values(read, {at, at + size}, path.subspan(1));
    at += size;
  }
}

Extent payload_of(Extent frame) { return {frame.start + tfrecord::kHeaderSize, frame.end - sizeof(uint32_t)}; }

void detach_blobs_of_frame(SparseRead& read, Extent frame) try {
  detach_values(read, payload_of(frame), kPathToValues);
} catch (const Error&) {
  return;  // The decoder will say what is wrong.
}

// Also reads the payload's blobs.
bool is_intact(const SparseRead& read, Extent payload) {
  const auto crc = read.check(payload);
  return crc && tfrecord::masked(*crc) == load<uint32_t>(read.data() + payload.end);
}

std::optional<Extent> check(Bytes frame, uint64_t, int64_t) {
  return tfrecord::is_frame(frame) ? std::optional(payload_of({0, frame.size()})) : std::nullopt;
}

void detach_blobs(SparseRead& read) { detach_blobs_of_frame(read, {0, read.size()}); }

std::optional<Extent> check_sparse(const SparseRead& read, int64_t) {
  const Extent payload = payload_of({0, read.size()});
  if (tfrecord::declared_length(read.from(0)) != payload.size() || !is_intact(read, payload)) return {};
  return payload;
}

struct Framing {
  static constexpr size_t kHeaderSize = tfrecord::kHeaderSize;
  uint64_t max_length;
  std::vector<Extent> payloads = {};

  auto find(Bytes bytes, size_t) const { return tfrecord::find_header(bytes, max_length); }

  size_t size(Bytes bytes, size_t) const {
    const auto length = tfrecord::declared_length(bytes);
    return length && !(*length >> 62) ? *length + tfrecord::kOverhead : 0;
  }

  size_t scan(Bytes bytes, size_t at) {
    const size_t known = payloads.size(), end = tfrecord::scan_frames(bytes, max_length, payloads);
    for (Extent& payload : std::span(payloads).subspan(known)) payload = {at + payload.start, at + payload.end};
    return end;
  }

  void detach_blobs(SparseRead& read, Extent frame) const { detach_blobs_of_frame(read, frame); }

  bool take(const SparseRead& read, Extent frame) {
    const Extent payload = payload_of(frame);
    if (payload.size() > max_length || !is_intact(read, payload)) return false;
    payloads.push_back(payload);
    return true;
  }
};

}  // namespace

constinit const FrameCheck kTfrecordCheck{check, detach_blobs, check_sparse};

TfrecordRange read_tfrecord_range(const FrameRange& request, uint64_t max_length) {
  Framing framing{max_length};
  const Extent frames = read_frame_range(request, framing);
  return {frames, std::move(framing.payloads)};
}

}  // namespace bale::io
