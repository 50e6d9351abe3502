#include "formats/tfrecord/frames.h"

#include "base/crc32c.h"

namespace bale::tfrecord {

uint32_t masked_crc(Bytes data) { return masked(crc32c(data)); }

std::optional<uint64_t> declared_length(Bytes data) {
  if (data.size() < kHeaderSize || masked_crc(data.first(8)) != load<uint32_t>(&data[8])) return {};
  return load<uint64_t>(data.data());
}

bool is_frame(Bytes data) {
  if (data.size() < kOverhead) return false;
  const size_t length = data.size() - kOverhead;
  return declared_length(data) == length &&
         masked_crc(data.subspan(kHeaderSize, length)) == load<uint32_t>(data.last(4).data());
}

size_t scan_frames(Bytes data, uint64_t max_length, std::vector<Extent>& payloads) {
  size_t at = 0;
  while (data.size() - at >= kOverhead) {
    const auto length = declared_length(data.subspan(at));
    if (!length || *length > max_length || *length > data.size() - at - kOverhead) break;
    const size_t start = at + kHeaderSize, end = start + *length;
    if (masked_crc(data.subspan(start, *length)) != load<uint32_t>(&data[end])) break;
    payloads.push_back({start, end});
    at += *length + kOverhead;
  }
  return at;
}

size_t scan_headers(Bytes data, uint64_t max_length, std::vector<Extent>& payloads) {
  size_t at = 0;
  while (at < data.size()) {
    const auto length = declared_length(data.subspan(at));
    if (!length || *length > max_length || *length >> 62) break;
    payloads.push_back({at + kHeaderSize, at + kHeaderSize + *length});
    at += *length + kOverhead;
  }
  return at;
}

std::optional<size_t> find_header(Bytes data, uint64_t max_length) {
  for (size_t at = 0; at + kHeaderSize <= data.size(); ++at) {
    // The last byte of any real length is zero, and memchr gets there many times faster than this loop.
    if (data[at + 7]) {
      const void* const zero = std::memchr(&data[at + 7], 0, data.size() - kHeaderSize - at + 1);
      if (!zero) break;
      at = size_t(static_cast<const uint8_t*>(zero) - data.data()) - 7;
    }
    if (load<uint64_t>(&data[at]) <= max_length && declared_length(data.subspan(at))) return at;
  }
  return {};
}

void write_frame(Bytes payload, uint8_t* to) {
  store<uint64_t>(to, payload.size());
  store(to + 8, masked_crc({to, 8}));
  store(copy_bytes(to + kHeaderSize, payload), masked_crc(payload));
}

}  // namespace bale::tfrecord
