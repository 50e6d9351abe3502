// TFRecord framing: u64 length, u32 masked CRC of the length, payload, u32 masked CRC of the payload.
#pragma once

#include <optional>
#include <vector>

#include "base/bytes.h"

namespace bale::tfrecord {

constexpr size_t kHeaderSize = 12;
constexpr size_t kOverhead = 16;

inline uint32_t masked(uint32_t crc) { return std::rotr(crc, 15) + 0xa282ead8; }
uint32_t masked_crc(Bytes data);

// The payload length that `data` begins by declaring, if a whole header is there and its checksum holds.
std::optional<uint64_t> declared_length(Bytes data);

// Whether `data` is exactly one intact frame.
bool is_frame(Bytes data);

// Adds the payloads of the intact frames that `data` begins with, and returns where they end.
size_t scan_frames(Bytes data, uint64_t max_length, std::vector<Extent>& payloads);

// Like `scan_frames`, but checks headers only, so the last payload may end beyond `data`.
size_t scan_headers(Bytes data, uint64_t max_length, std::vector<Extent>& payloads);

// The first offset at which a header's checksum holds.
std::optional<size_t> find_header(Bytes data, uint64_t max_length);

// Writes `payload.size() + kOverhead` bytes.
void write_frame(Bytes payload, uint8_t* to);

}  // namespace bale::tfrecord
