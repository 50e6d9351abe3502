#pragma once

#include <array>

#include "base/bytes.h"

namespace bale {

inline bool is_ascii(Bytes bytes) {
  uint8_t bits = 0;
  for (const uint8_t byte : bytes) bits |= byte;
  return bits < 0x80;
}

// The next state is `kUtf8Steps[byte] >> state`, so that text which mixes scripts costs no mispredicted branches.
inline constexpr auto kUtf8Steps = [] {
  enum State { Bad, Start, OneLeft, TwoLeft, ThreeLeft, AfterE0, AfterED, AfterF0, AfterF4 };
  std::array<uint64_t, 256> steps{};
  const auto allow = [&](State from, size_t first, size_t last, State to) {
    for (size_t byte = first; byte <= last; ++byte) steps[byte] |= uint64_t(6 * to) << (6 * from);
  };
  allow(Start, 0, 0x7f, Start);
  allow(Start, 0xc2, 0xdf, OneLeft);
  allow(Start, 0xe0, 0xe0, AfterE0);
  allow(Start, 0xe1, 0xec, TwoLeft);
  allow(Start, 0xed, 0xed, AfterED);
  allow(Start, 0xee, 0xef, TwoLeft);
  allow(Start, 0xf0, 0xf0, AfterF0);
  allow(Start, 0xf1, 0xf3, ThreeLeft);
  allow(Start, 0xf4, 0xf4, AfterF4);
  allow(OneLeft, 0x80, 0xbf, Start);
  allow(TwoLeft, 0x80, 0xbf, OneLeft);
  allow(ThreeLeft, 0x80, 0xbf, TwoLeft);
  allow(AfterE0, 0xa0, 0xbf, OneLeft);
  allow(AfterED, 0x80, 0x9f, OneLeft);
  allow(AfterF0, 0x90, 0xbf, TwoLeft);
  allow(AfterF4, 0x80, 0x8f, TwoLeft);
  return steps;
}();

// As strict as Python: no surrogates, no overlong forms, and nothing beyond U+10FFFF.
inline bool is_utf8(Bytes bytes) {
  constexpr uint64_t kStart = 6;
  constexpr size_t kRun = 64;
  uint64_t state = kStart;
  for (; bytes.size() >= kRun; bytes = bytes.subspan(kRun)) {
    if ((state & 63) == kStart && is_ascii(bytes.first(kRun))) continue;
#pragma GCC unroll 16
    for (const uint8_t byte : bytes.first<kRun>()) state = kUtf8Steps[byte] >> (state & 63);
  }
  for (const uint8_t byte : bytes) state = kUtf8Steps[byte] >> (state & 63);
  return (state & 63) == kStart;
}

}  // namespace bale
