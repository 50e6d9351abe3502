// The frames of a .bale file. docs/spec-bale.md is the specification.
#pragma once

#include <optional>
#include <vector>

#include "base/bytes.h"

namespace bale::balefile {

constexpr size_t kHeaderSize = 32;
constexpr uint16_t kMarker = 0x1eba;
constexpr uint8_t kRecordKind = 1, kGroupKind = 2, kLastKind = 7;

// Python sees an array of these as int64 with shape (n, 6).
struct Frame {
  uint64_t kind, codec, count, first;
  // The payload, as offsets from the start of the bytes that were searched.
  Extent payload;
};

inline uint64_t padded(uint64_t size) { return (size + 7) & ~uint64_t{7}; }

// The frame whose intact header `data` begins with, if it was written at `offset`. The payload may lie beyond `data`.
std::optional<Frame> read_header(Bytes data, uint64_t offset);

// What a header says that the checksum of its payload and padding is.
inline uint32_t payload_crc_of(const uint8_t* header) { return load<uint32_t>(header + 24); }

// Like `read_header`, if all of the frame is there and intact.
std::optional<Frame> read_frame(Bytes data, uint64_t offset);

// Adds the intact frames that `data` begins with, and returns where they end.
size_t scan_frames(Bytes data, uint64_t offset, uint64_t max_record_size, std::vector<Frame>& frames);

// The first place in `data` that holds an intact header.
std::optional<size_t> find_header(Bytes data, uint64_t offset);

// `payload_crc` covers the padding too.
void write_header(const Frame& frame, uint32_t payload_crc, uint64_t offset, uint8_t* to);

}  // namespace bale::balefile
