#include "io/bale_file.h"

#include "formats/balefile/frames.h"

namespace bale::io {
namespace {

using namespace balefile;

bool is_record(const Frame& frame, int64_t row) { return frame.kind == kRecordKind && frame.first == uint64_t(row); }

std::optional<Extent> check(Bytes frame, uint64_t offset, int64_t number) {
  const auto found = read_frame(frame, offset);
  return found && is_record(*found, number) ? std::optional(found->payload) : std::nullopt;
}

void detach_blobs(SparseRead& read) { read.detach_blobs_of_message({kHeaderSize, read.size()}); }

std::optional<Extent> check_sparse(const SparseRead& read, int64_t number) {
  const auto frame = read_header(read.from(0), read.offset());
  if (!frame || !is_record(*frame, number) || padded(frame->payload.end) != read.size()) return {};
  if (read.check({kHeaderSize, read.size()}) != payload_crc_of(read.data())) return {};
  return frame->payload;
}

struct Framing {
  static constexpr size_t kHeaderSize = balefile::kHeaderSize;
  uint64_t offset, max_record_size;
  std::vector<Frame> frames = {};

  auto find(Bytes bytes, size_t at) const { return find_header(bytes, offset + at); }

  size_t size(Bytes bytes, size_t at) const {
    const auto frame = read_header(bytes, offset + at);
    return frame ? padded(frame->payload.end) : 0;
  }

  size_t scan(Bytes bytes, size_t at) {
    const size_t known = frames.size(), end = scan_frames(bytes, offset + at, max_record_size, frames);
    for (Frame& frame : std::span(frames).subspan(known))
      frame.payload = {at + frame.payload.start, at + frame.payload.end};
    return end;
  }

  void detach_blobs(SparseRead& read, Extent place) const {
    const auto frame = read_header(read.from(place.start), offset + place.start);
    if (frame && frame->kind == kRecordKind)
      read.detach_blobs_of_message({place.start + kHeaderSize, place.start + frame->payload.end});
  }

  bool take(const SparseRead& read, Extent place) {
    auto frame = read_header(read.from(place.start), offset + place.start);
    if (!frame || (frame->kind == kRecordKind && frame->payload.end - kHeaderSize > max_record_size)) return false;
    if (read.check({place.start + kHeaderSize, place.end}) != payload_crc_of(read.data() + place.start)) return false;
    frame->payload = {place.start + kHeaderSize, place.start + frame->payload.end};
    frames.push_back(*frame);
    return true;
  }
};

}  // namespace

constinit const FrameCheck kBaleCheck{check, detach_blobs, check_sparse};

std::optional<Extent> read_bale_record(int descriptor, Extent place, int64_t row, uint8_t* to, BlobStore& blobs) {
  SparseRead read(descriptor, place.start, {to, place.size()}, 0);
  if (read.size() >= kSmallestDetached) detach_blobs(read);
  if (!read.load(read.size())) return {};
  if (!read.has_blobs()) return check({to, read.size()}, place.start, row);
  SparseRead::allocate_blobs({&read, 1}, blobs);
  return check_sparse(read, row);
}

std::optional<std::vector<Extent>> read_bale_records(int descriptor, std::span<const Extent> places,
                                                     std::span<const int64_t> rows, uint8_t* to, BlobStore* blobs) {
  const FramesAt frames{kBaleCheck, places, rows, to};
  ColdReads file(descriptor, places);
  std::vector<SparseRead> sparse_reads;
  if (blobs && frames.may_have_blobs()) {
    frames.start_sparse_reads(file, sparse_reads);
    SparseRead::allocate_blobs(sparse_reads, *blobs);
  }
  std::vector<Extent> payloads(places.size());
  if (!frames.read(file, sparse_reads, payloads)) return {};
  return payloads;
}

BaleRange read_bale_range(const FrameRange& request, uint64_t max_record_size) {
  Framing framing{request.range.start, max_record_size};
  BaleRange range{read_frame_range(request, framing)};
  for (const Frame& frame : framing.frames) {
    const uint64_t frame_start = frame.payload.start - kHeaderSize;
    if (frame.kind == kRecordKind) {
      range.payloads.push_back(frame.payload);
      range.numbers.push_back(frame.first);
      range.offsets.push_back(request.range.start + frame_start);
    } else if (frame.kind <= kGroupKind || frame.kind > kLastKind) {
      range.frames.end = frame_start;
      break;
    }
  }
  return range;
}

}  // namespace bale::io
