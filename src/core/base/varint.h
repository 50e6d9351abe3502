// Protobuf varints, one at a time and in packed runs.
#pragma once

#include <vector>

#include "base/bytes.h"

namespace bale {

constexpr size_t kMaxVarintSize = 10;
constexpr uint64_t kContinuationBits = 0x8080808080808080;

// Joins the low seven bits of each byte.
inline uint64_t join_septets(uint64_t word) {
  word = (word & 0x007f007f007f007f) | (word & 0x7f007f007f007f00) >> 1;
  word = (word & 0x00003fff00003fff) | (word & 0x3fff00003fff0000) >> 2;
  return (word & 0x000000000fffffff) | (word & 0x0fffffff00000000) >> 4;
}

// Whether the `size` low bytes of `word`, which has no others, are exactly one varint.
inline bool is_one_varint(uint64_t word, size_t size) {
  return (word & kContinuationBits) == kContinuationBits >> 8 >> (64 - 8 * size);
}

inline uint64_t read_varint(const uint8_t*& at, const uint8_t* end) {
  uint64_t value = 0;
  for (unsigned shift = 0; shift < 7 * kMaxVarintSize; shift += 7) {
    if (at == end) fail(Fault::Format, "a varint is cut off");
    const uint8_t byte = *at++;
    value |= uint64_t(byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  fail(Fault::Format, "a varint is longer than 10 bytes");
}

inline size_t varint_size(uint64_t value) { return (size_t(std::bit_width(value | 1)) * 9 + 64) / 64; }

inline uint8_t* write_varint(uint8_t* to, uint64_t value) {
  for (; value >= 0x80; value >>= 7) *to++ = uint8_t(value | 0x80);
  *to++ = uint8_t(value);
  return to;
}

// The varint of a value below 2^56, as a word. Unlike `write_varint`, it has no branch to mispredict.
inline uint64_t varint_word(uint64_t value) {
  const size_t size = varint_size(value);
  value = (value & 0x000000000fffffff) | (value & 0x00fffffff0000000) << 4;
  value = (value & 0x00003fff00003fff) | (value & 0x0fffc0000fffc000) << 2;
  value = (value & 0x007f007f007f007f) | (value & 0x3f803f803f803f80) << 1;
  return value | (kContinuationBits & ((uint64_t{1} << 8 * (size - 1)) - 1));
}

// The room that encoding `count` values needs. Vector stores run past the last byte.
inline size_t varint_room(size_t count) { return count * kMaxVarintSize + 64; }

struct VarintPath {
  const char* name;
  // The number of varints that end within `run`.
  size_t (*count)(Bytes run);
  // Fills `out`, whose size must be `count(run)`. Throws if the run is malformed.
  void (*decode)(Bytes run, std::span<int64_t> out);
  // Writes at `to`, which has `varint_room` bytes, and returns the end of the run.
  uint8_t* (*encode)(std::span<const int64_t> values, uint8_t* to);
  // Applies `join_septets` to each word.
  void (*join)(std::span<const uint64_t> words, int64_t* __restrict to);
};

// What this processor can run: the portable path first, the one in use last.
std::vector<VarintPath> varint_paths();

extern const VarintPath varints;

}  // namespace bale
