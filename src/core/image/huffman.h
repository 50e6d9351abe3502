// The Huffman tables of a baseline JPEG (ITU-T T.81, annexes C and F), and the reader of its bits.
//
// Decoding is bound by latency: where a symbol starts is known only once the previous one has been looked up. So one
// lookup resolves two AC symbols wherever both codes fit the window, and their extra bits are extracted on the side.
#pragma once

#include <array>
#include <vector>

#include "base/bytes.h"

namespace bale::image {

// Reads bits from memory that has no stuffed bytes, and at least kBitPadding readable bytes after its end.
struct BitReader {
  // The next bits, from the highest on. At least `count` are valid.
  uint64_t bits = 0;
  uint64_t count = 0;
  const uint8_t* next = nullptr;

  // Afterwards at least 56 bits are valid.
  [[gnu::always_inline]] void refill() {
    bits |= __builtin_bswap64(load<uint64_t>(next)) >> count;
    next += (63 - count) >> 3;
    count |= 56;
  }

  [[gnu::always_inline]] void drop(uint64_t size) {
    bits <<= size;
    count -= size;
  }

  // The signed value whose extra bits begin after `offset` bits. `shift` is 63 minus their number.
  [[gnu::always_inline]] int32_t value(uint64_t offset, uint64_t shift) const {
    const uint64_t extra = bits << offset;
    const auto negative = uint64_t(int64_t(~extra) >> 63);
    return int32_t((((extra ^ negative) >> 1 >> shift) ^ negative) - negative);
  }

  // How many bits lie between the reader and `end`. It is negative once the reader has gone too far.
  int64_t bits_before(const uint8_t* end) const { return 8 * (end - next) + int64_t(count); }
};

// One MCU has at most 10 blocks, of 64 symbols of at most 31 bits. The position is checked after each.
constexpr size_t kBitPadding = 10 * 256 + 16;

struct Symbol {
  // The length is 0 if the bits are no code.
  uint8_t value, length;
};

constexpr int kWindowBits = 10;
// Two steps of this size leave a whole window of the 56 bits that a refill gives.
constexpr unsigned kMaxStepBits = (56 - kWindowBits) / 2;
// An end of block moves the index this far, which tells it from a run that overshoots the block.
constexpr unsigned kEndOfBlock = 128;

// The next one or two AC symbols. With one, the fields for the second repeat those of the first.
struct alignas(8) AcStep {
  uint8_t bit_count;
  // This step does not apply if the index plus this reaches 63: the block ends before its second symbol, or the code or
  // its extra bits are too long.
  uint8_t guard;
  uint8_t first_advance, total_advance;
  uint8_t first_offset, first_shift, second_offset, second_shift;
};

class HuffmanTable {
 public:
  // `definition` is the 16 counts and the symbols of a DHT segment. Returns false if it is not a valid code.
  bool define(Bytes definition, bool is_ac);

  // The symbol at the start of `bits`.
  [[gnu::always_inline]] Symbol symbol(uint64_t bits) const {
    const Symbol found = short_codes_[bits >> (64 - kWindowBits)];
    return found.length ? found : long_symbol(bits);
  }

  const AcStep* steps() const { return steps_.data(); }

 private:
  Symbol long_symbol(uint64_t bits) const;
  void pair_symbols();

  std::array<AcStep, 1 << kWindowBits> steps_;
  std::array<Symbol, 1 << kWindowBits> short_codes_;
  // For each length, the first code that is too large, and what to add to a code for the index of its symbol.
  std::array<int32_t, 17> limits_, symbol_offsets_;
  // Most files share the standard tables, so an unchanged definition is not built again.
  std::vector<uint8_t> definition_;
};

// How far an AC symbol moves the index of the latest coefficient.
inline unsigned advance_of(uint8_t symbol) { return symbol & 15 || symbol == 0xf0 ? (symbol >> 4) + 1u : kEndOfBlock; }

}  // namespace bale::image
