#include "io/bale_file.h"

#include "formats/balefile/frames.h"
#include "io/cold_reads.h"

namespace bale::io {
namespace {

using namespace balefile;

// For the read of one frame: whether it has blobs to detach, and everything else has arrived.
bool load_around_blobs(SparseRead& read) {
  read.detach_blobs_of_message({kHeaderSize, read.size()});
  return read.has_blobs() && read.load(read.size());
}

// Reads the blobs, which must have been allocated. Returns the frame if it is intact.
std::optional<Frame> read_sparse_frame(const SparseRead& read) {
  const auto frame = read_header(read.from(0), read.offset());
  const bool is_whole = frame && padded(frame->payload.end) == read.size();
  return is_whole && read.check({kHeaderSize, read.size()}) == payload_crc_of(read.data()) ? frame : std::nullopt;
}

bool is_record(const Frame& frame, int64_t row) { return frame.kind == kRecordKind && frame.first == uint64_t(row); }

// Reads each frame that has blobs to detach, except for those blobs.
std::vector<SparseRead> start_sparse_reads(int descriptor, ColdReads& file, std::span<const Extent> places,
                                           uint8_t* to) {
  constexpr size_t kHeadSize = SparseRead::kHeadSize;
  std::vector<SparseRead> reads;
  for (size_t index = 0; index < places.size(); to += places[index++].size()) {
    const Extent place = places[index];
    if (place.size() < kSmallestDetached) continue;
    if (file.read(index, to, {place.start, place.start + kHeadSize}) != ssize_t{kHeadSize}) continue;
    SparseRead read(descriptor, place.start, {to, place.size()}, kHeadSize);
    if (load_around_blobs(read)) reads.push_back(std::move(read));
  }
  return reads;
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

std::optional<Extent> read_bale_record(int descriptor, Extent place, int64_t row, uint8_t* to, BlobStore& blobs) {
  SparseRead read(descriptor, place.start, {to, place.size()}, 0);
  std::optional<Frame> frame;
  if (read.size() >= kSmallestDetached && load_around_blobs(read)) {
    SparseRead::allocate_blobs({&read, 1}, blobs);
    frame = read_sparse_frame(read);
  } else if (!read.has_blobs() && read.load(read.size())) {
    frame = read_frame({to, read.size()}, place.start);
  }
  if (!frame || !is_record(*frame, row)) return {};
  return frame->payload;
}

std::vector<Extent> read_bale_records(int descriptor, std::span<const Extent> places, std::span<const int64_t> rows,
                                      uint8_t* to, BlobStore* blobs) {
  ColdReads file(descriptor, places);
  std::vector<SparseRead> sparse_reads;
  if (blobs && total_size(places) >= places.size() * kSmallestDetached / 2) {
    sparse_reads = start_sparse_reads(descriptor, file, places, to);
    SparseRead::allocate_blobs(sparse_reads, *blobs);
  }
  auto next_sparse = sparse_reads.begin();
  const auto is_sparse = [&](size_t at) { return next_sparse != sparse_reads.end() && next_sparse->data() == to + at; };

  std::vector<Extent> payloads;
  payloads.reserve(places.size());
  for (size_t index = 0, at = 0, filled = 0; index < places.size(); at += places[index++].size()) {
    const Extent place = places[index];
    if (!is_sparse(at) && at >= filled) {
      // Adjacent frames are read together.
      Extent adjacent = place;
      for (const Extent next : places.subspan(index + 1)) {
        if (next.start != adjacent.end || is_sparse(at + adjacent.size())) break;
        adjacent.end = next.end;
      }
      if (file.read(index, to + at, adjacent) != ssize_t(adjacent.size())) break;
      filled = at + adjacent.size();
    }
    const auto frame =
        is_sparse(at) ? read_sparse_frame(*next_sparse++) : read_frame({to + at, place.size()}, place.start);
    if (!frame || !is_record(*frame, rows[index])) break;
    payloads.push_back({at + frame->payload.start, at + frame->payload.end});
  }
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
