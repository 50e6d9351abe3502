#pragma once

#include "base/bytes.h"

namespace bale {

inline bool is_ascii(Bytes bytes) {
  uint8_t bits = 0;
  for (const uint8_t byte : bytes) bits |= byte;
  return bits < 0x80;
}

// As strict as Python: no surrogates, no overlong forms, and nothing beyond U+10FFFF.
inline bool is_utf8(Bytes bytes) {
  for (size_t at = 0; at < bytes.size();) {
    if (bytes.size() - at >= 8 && !(load<uint64_t>(&bytes[at]) & 0x8080808080808080)) {
      at += 8;
      continue;
    }
    const auto size = size_t(std::countl_one(bytes[at]));
    if (size == 1 || size > 4 || size > bytes.size() - at) return false;
    uint32_t point = bytes[at++] & (0x7fu >> size);
    for (size_t rest = 1; rest < size; ++rest, ++at) {
      if (bytes[at] >> 6 != 2) return false;
      point = point << 6 | (bytes[at] & 0x3fu);
    }
    constexpr uint32_t kLeast[] = {0, 0, 0x80, 0x800, 0x10000};
    if (point < kLeast[size] || point > 0x10ffff || point >> 11 == 0x1b) return false;
  }
  return true;
}

}  // namespace bale
