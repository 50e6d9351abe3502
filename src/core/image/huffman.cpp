#include "image/huffman.h"

#include <algorithm>

namespace bale::image {

bool HuffmanTable::define(Bytes definition, bool is_ac) {
  if (std::ranges::equal(definition, definition_)) return true;
  definition_.clear();
  short_codes_.fill({0, 0});
  const Bytes symbols = definition.subspan(16);
  if (!is_ac && std::ranges::any_of(symbols, [](uint8_t size) { return size > 15; })) return false;
  int32_t code = 0, index = 0;
  for (size_t length = 1; length <= 16; ++length, code *= 2) {
    const int32_t count = definition[length - 1];
    // No code may consist of ones only, since those pad the last byte.
    if (code + count >= 1 << length) return false;
    symbol_offsets_[length] = index - code;
    for (const int32_t end = code + count; code < end; ++code, ++index)
      if (length <= kWindowBits)
        std::fill_n(&short_codes_[size_t(code) << (kWindowBits - length)], size_t{1} << (kWindowBits - length),
                    Symbol{symbols[size_t(index)], uint8_t(length)});
    limits_[length] = code;
  }
  if (is_ac) pair_symbols();
  definition_.assign(definition.begin(), definition.end());
  return true;
}

Symbol HuffmanTable::long_symbol(uint64_t bits) const {
  for (size_t length = kWindowBits + 1; length <= 16; ++length)
    if (const auto code = int32_t(bits >> (64 - length)); code < limits_[length])
      return {definition_[16 + size_t(code) + size_t(ptrdiff_t(symbol_offsets_[length]))], uint8_t(length)};
  return {0, 0};
}

void HuffmanTable::pair_symbols() {
  for (size_t window = 0; window < steps_.size(); ++window) {
    const Symbol first = short_codes_[window];
    const unsigned size = first.value & 15, used = first.length + size;
    const auto advance = uint8_t(advance_of(first.value)), shift = uint8_t(63 - size);
    AcStep& step = steps_[window];
    step = {uint8_t(used), uint8_t(first.length && used <= kMaxStepBits ? 0 : 63),
            advance,       advance,
            first.length,  shift,
            first.length,  shift};
    if (!first.length || advance == kEndOfBlock || used >= kWindowBits) continue;
    const Symbol second = short_codes_[(window << used) % steps_.size()];
    if (!second.length || used + second.length > kWindowBits) continue;
    if (used + second.length + (second.value & 15) > kMaxStepBits) continue;
    step.guard = advance;
    step.total_advance = uint8_t(advance + advance_of(second.value));
    step.second_offset = uint8_t(used + second.length);
    step.second_shift = uint8_t(63 - (second.value & 15));
    step.bit_count = uint8_t(step.second_offset + (second.value & 15));
  }
}

}  // namespace bale::image
