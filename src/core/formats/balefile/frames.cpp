#include "formats/balefile/frames.h"

#include "base/crc32c.h"

namespace bale::balefile {
namespace {

// With the offset mixed in, a .bale file that is stored inside a record cannot pass for frames.
uint32_t header_crc(const uint8_t* header, uint64_t offset) {
  uint8_t salted[36];
  store(salted, offset);
  std::memcpy(salted + 8, header, 28);
  return crc32c(salted);
}

}  // namespace

std::optional<Frame> read_header(Bytes data, uint64_t offset) {
  const uint8_t* const at = data.data();
  if (data.size() < kHeaderSize || load<uint16_t>(at) != kMarker || load<uint32_t>(at + 28) != header_crc(at, offset))
    return {};
  const uint64_t length = load<uint64_t>(at + 8), first = load<uint64_t>(at + 16);
  if ((length | first) >> 62) return {};
  return Frame{at[2], at[3], load<uint32_t>(at + 4), first, {kHeaderSize, kHeaderSize + length}};
}

std::optional<Frame> read_frame(Bytes data, uint64_t offset) {
  const auto frame = read_header(data, offset);
  if (!frame || padded(frame->payload.end) > data.size()) return {};
  return crc32c(data.first(padded(frame->payload.end)).subspan(kHeaderSize)) == load<uint32_t>(&data[24])
             ? frame
             : std::nullopt;
}

size_t scan_frames(Bytes data, uint64_t offset, uint64_t max_record_size, std::vector<Frame>& frames) {
  size_t at = 0;
  while (auto frame = read_frame(data.subspan(at), offset + at)) {
    if (frame->kind == kRecordKind && frame->payload.end - kHeaderSize > max_record_size) break;
    frame->payload = {at + kHeaderSize, at + frame->payload.end};
    frames.push_back(*frame);
    at = padded(frame->payload.end);
  }
  return at;
}

std::optional<size_t> find_header(Bytes data, uint64_t offset) {
  for (size_t at = -offset % 8; at + kHeaderSize <= data.size(); at += 8)
    if (load<uint16_t>(&data[at]) == kMarker && read_header(data.subspan(at), offset + at)) return at;
  return {};
}

void write_header(const Frame& frame, uint32_t payload_crc, uint64_t offset, uint8_t* to) {
  store(to, kMarker);
  to[2] = uint8_t(frame.kind);
  to[3] = uint8_t(frame.codec);
  store(to + 4, uint32_t(frame.count));
  store<uint64_t>(to + 8, frame.payload.end - frame.payload.start);
  store<uint64_t>(to + 16, frame.first);
  store(to + 24, payload_crc);
  store(to + 28, header_crc(to, offset));
}

}  // namespace bale::balefile
