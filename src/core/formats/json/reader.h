// The tokens of JSON, for whoever builds values or columns from them.
#pragma once

#include "base/text.h"

namespace bale::json {

// Thrown for what is malformed, and for what is rare: an integer beyond 64 bits, a lone surrogate, one of bale's tags,
// deep nesting. Python's own parser then gives the value, or says what is wrong.
struct NotPlain {};

[[noreturn, gnu::cold, gnu::noinline]] inline void not_plain() { throw NotPlain(); }

enum class Type : uint8_t { Null, Bool, Integer, Float, Text, List, Dict };

// A list's or a dict's content follows its token. Text is not yet known to be UTF-8.
struct Token {
  Type type;
  uint64_t word = 0;
  Bytes text = {};
};

class Reader {
 public:
  Reader(Bytes text, Arena& arena) : at_(text.data()), end_(at_ + text.size()), arena_(arena) {}

  [[gnu::always_inline]] Token next() {
    switch (peek()) {
      case '"': return {Type::Text, 0, text()};
      case '[': ++at_; return {Type::List};
      case '{': ++at_; return {Type::Dict};
      default: return word();
    }
  }

  // Calls `take` at each item of a list.
  template <class Take>
  [[gnu::always_inline]] void items(int depth, Take&& take) {
    sequence(']', depth, take);
  }

  // Calls `take` with each key of a dict, at its value.
  template <class Take>
  [[gnu::always_inline]] void pairs(int depth, Take&& take) {
    sequence('}', depth, [&] {
      if (peek() != '"') not_plain();
      const std::string_view key = as_text(text());
      if (!accept(':') || (key.starts_with('$') && is_tag(key))) not_plain();
      take(key);
    });
  }

  void expect_end() {
    skip_spaces();
    if (at_ != end_) not_plain();
  }

 private:
  void skip_spaces() {
    while (at_ < end_ && *at_ <= ' ' && (*at_ == ' ' || *at_ == '\n' || *at_ == '\r' || *at_ == '\t')) ++at_;
  }

  uint8_t peek() {
    skip_spaces();
    if (at_ == end_) not_plain();
    return *at_;
  }

  bool accept(uint8_t byte) {
    const bool is_next = peek() == byte;
    at_ += is_next;
    return is_next;
  }

  template <class Take>
  [[gnu::always_inline]] void sequence(uint8_t closer, int depth, Take&& take) {
    if (depth >= kMaxDepth) not_plain();
    if (accept(closer)) return;
    do take();
    while (accept(','));
    if (!accept(closer)) not_plain();
  }

  const uint8_t* plain_run_end(const uint8_t* from) const {
    return find_byte(from, end_, [](auto byte) { return (byte == '"') | (byte == '\\') | (byte < ' '); });
  }

  [[gnu::always_inline]] Bytes text() {
    const uint8_t *const start = ++at_, *const stop = plain_run_end(start);
    if (stop == end_ || *stop != '"') return escaped_text(stop);
    at_ = stop + 1;
    return {start, stop};
  }

  static bool is_tag(std::string_view key);
  Bytes escaped_text(const uint8_t* first_escape);
  uint32_t code_point();
  Token word();
  Token number();

  const uint8_t *at_, *end_;
  Arena& arena_;
};

struct Items {
  std::vector<Extent> extents;
  // Where the next item begins, or else just after the bracket that closed the list.
  size_t end = 0;
  bool is_closed = false;
};

// The whole items in `text`, which begins where one does. They are only delimited, not checked.
Items find_items(Bytes text);

}  // namespace bale::json
