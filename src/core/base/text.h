// What the parsers of text share: searching, numbers, and room for strings whose escapes were undone.
#pragma once

#include <charconv>
#include <optional>
#include <vector>

#include "base/memory.h"
#include "base/strtod.h"

namespace bale {

using Lanes = uint8_t __attribute__((vector_size(16)));

// The first byte for which `is_wanted` holds, or `end`. `is_wanted` takes one byte, or Lanes of them.
template <class Test>
[[gnu::always_inline]] inline const uint8_t* find_byte(const uint8_t* at, const uint8_t* end, Test is_wanted) {
  for (; end - at >= 16; at += 16) {
    const auto hits = is_wanted(load<Lanes>(at));
    uint64_t words[2];
    std::memcpy(words, &hits, sizeof words);
    if (words[0] | words[1]) return at + (words[0] ? std::countr_zero(words[0]) : 64 + std::countr_zero(words[1])) / 8;
  }
  while (at < end && !is_wanted(*at)) ++at;
  return at;
}

inline bool is_digit(uint8_t byte) { return unsigned(byte - '0') < 10; }

inline const uint8_t* after_digits(const uint8_t* at, const uint8_t* end) {
  while (at < end && is_digit(*at)) ++at;
  return at;
}

// Nothing unless all of `text` is a number that fits.
template <class Number>
std::optional<Number> number_in(Bytes text) {
  Number number{};
  const std::string_view chars = as_text(text);
  const auto [end, error] = std::from_chars(chars.data(), chars.data() + chars.size(), number);
  return error == std::errc() && end == chars.data() + chars.size() ? std::optional(number) : std::nullopt;
}

#ifndef __cpp_lib_to_chars
template <>
inline std::optional<double> number_in<double>(Bytes text) {
  return parse_with_strtod(as_text(text));
}
#endif

// Memory that stays where it is for as long as this lives.
class Arena {
 public:
  // Room for the caller to fill. It may then give back the end.
  uint8_t* extend(size_t size) {
    if (size > room_) {
      room_ = std::max(size, size_t{256} << std::min<size_t>(2 * chunks_.size(), 10));
      next_ = chunks_.emplace_back().extend(room_);
    }
    room_ -= size;
    return std::exchange(next_, next_ + size);
  }

  void drop(size_t size) {
    next_ -= size;
    room_ += size;
  }

 private:
  std::vector<Vector<uint8_t>> chunks_;
  uint8_t* next_ = nullptr;
  size_t room_ = 0;
};

}  // namespace bale
