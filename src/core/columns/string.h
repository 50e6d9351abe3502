// A string in two words, much like Arrow's string views.
#pragma once

#include <array>

#include "base/bytes.h"

namespace bale::columns {

// A short string is held here, so that comparing or reading it touches no other memory. A longer one is pointed to.
class String {
 public:
  static constexpr size_t kLongestShort = 15;

  String() = default;

  explicit String(Bytes bytes) {
    if (bytes.size() > kLongestShort) {
      words_ = {std::bit_cast<uint64_t>(bytes.data()), bytes.size() | kIsLong};
      return;
    }
    const uint8_t* const from = bytes.data();
    const size_t size = bytes.size();
    uint64_t head = 0, tail = 0;
    if (size >= 8) {
      head = load<uint64_t>(from);
      tail = load<uint64_t>(from + size - 8) >> 8 >> (8 * (15 - size));
    } else if (size >= 4) {
      head = load<uint32_t>(from) | uint64_t{load<uint32_t>(from + size - 4)} << (8 * (size - 4));
    } else {
      for (size_t at = 0; at < size; ++at) head |= uint64_t{from[at]} << (8 * at);
    }
    words_ = {head, tail | uint64_t{size} << 56};
  }

  // Without a branch, for a short string after whose start 16 bytes may be read.
  [[gnu::always_inline]] static String of_padded(const uint8_t* from, size_t size) {
    String string;
    string.words_ = {load<uint64_t>(from) & kMasks[size][0],
                     (load<uint64_t>(from + 8) & kMasks[size][1]) | uint64_t{size} << 56};
    return string;
  }

  // A long string that is all of an object, which the bindings can then hand out as it is.
  static String of_object(Bytes bytes) {
    String string(bytes);
    string.words_[1] |= kIsObject;
    return string;
  }

  bool is_object() const { return words_[1] & kIsObject; }
  bool is_short() const { return !(words_[1] & kIsLong); }
  uint64_t head() const { return words_[0]; }
  uint64_t tail() const { return words_[1]; }

  // For two short strings, whether they are equal.
  bool has_words_of(const String& other) const { return head() == other.head() && tail() == other.tail(); }

  // Valid for as long as this stays where it is.
  Bytes bytes() const {
    if (is_short()) return {reinterpret_cast<const uint8_t*>(words_.data()), words_[1] >> 56};
    return {std::bit_cast<const uint8_t*>(words_[0]), words_[1] & ~(kIsLong | kIsObject)};
  }

 private:
  static constexpr uint64_t kIsLong = uint64_t{1} << 63, kIsObject = uint64_t{1} << 62;
  static constexpr auto kMasks = [] {
    std::array<std::array<uint64_t, 2>, kLongestShort + 1> masks{};
    for (size_t size = 0; size <= kLongestShort; ++size)
      for (size_t at = 0; at < size; ++at) masks[size][at / 8] |= uint64_t{0xff} << (at % 8 * 8);
    return masks;
  }();

  std::array<uint64_t, 2> words_ = {};
};

}  // namespace bale::columns
