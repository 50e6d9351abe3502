#include "formats/json/reader.h"

#include <limits>

namespace bale::json {
namespace {

// From within a string. Returns `end` if no quote closes it.
const uint8_t* closing_quote(const uint8_t* at, const uint8_t* end) {
  for (;; at += 2) {
    at = find_byte(at, end, [](auto byte) { return (byte == '"') | (byte == '\\'); });
    if (at < end && *at == '"') return at;
    if (end - at < 2) return end;
  }
}

uint8_t* put_utf8(uint8_t* to, uint32_t point) {
  const int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
  constexpr uint32_t kLeads[] = {0, 0xc0, 0xe0, 0xf0};
  *to++ = uint8_t(kLeads[more] | point >> (6 * more));
  for (int left = more - 1; left >= 0; --left) *to++ = uint8_t(0x80 | (point >> (6 * left) & 0x3f));
  return to;
}

uint8_t unescaped(uint8_t letter) {
  switch (letter) {
    case '"':
    case '\\':
    case '/': return letter;
    case 'b': return '\b';
    case 'f': return '\f';
    case 'n': return '\n';
    case 'r': return '\r';
    case 't': return '\t';
    default: not_plain();
  }
}

Token real(double number) { return {Type::Float, std::bit_cast<uint64_t>(number)}; }

}  // namespace

bool Reader::is_tag(std::string_view key) {
  return key == "$bytes" || key == "$image" || key == "$video" || key == "$audio" || key == "$float" ||
         key == "$message";
}

// At the u of an escape.
uint32_t Reader::code_point() {
  const auto unit = [&] {
    if (end_ - at_ < 5 || *at_ != 'u') not_plain();
    uint32_t value = 0;
    for (const uint8_t digit : Bytes(at_ + 1, 4)) {
      if (!is_digit(digit) && unsigned((digit | 32) - 'a') > 5) not_plain();
      value = value << 4 | ((digit & 15u) + 9u * (digit >> 6));
    }
    at_ += 5;
    return value;
  };
  const uint32_t first = unit();
  if (first >> 11 != 0x1b) return first;
  if (first >= 0xdc00 || at_ == end_ || *at_ != '\\') not_plain();
  ++at_;
  const uint32_t second = unit();
  if (second >> 10 != 0x37) not_plain();
  return 0x10000 + ((first & 0x3ff) << 10 | (second & 0x3ff));
}

Bytes Reader::escaped_text(const uint8_t* first_escape) {
  // No escape is shorter than what it stands for. Up to a point, asking for too much beats searching for the end.
  const auto room = size_t((end_ - at_ < (32 << 10) ? end_ : closing_quote(first_escape, end_)) - at_);
  if (!room) not_plain();
  uint8_t *const start = arena_.extend(room), *to = start;
  for (const uint8_t* stop = first_escape;; stop = plain_run_end(at_)) {
    to = copy_bytes(to, {at_, stop});
    if (stop == end_ || *stop < ' ') not_plain();
    at_ = stop + 1;
    if (*stop == '"') break;
    if (at_ == end_) not_plain();
    if (*at_ == 'u') to = put_utf8(to, code_point());
    else *to++ = unescaped(*at_++);
  }
  arena_.drop(room - size_t(to - start));
  return {start, to};
}

Token Reader::word() {
  const auto is_next = [&](std::string_view word) {
    const bool matches = as_text({at_, end_}).starts_with(word);
    at_ += matches ? word.size() : 0;
    return matches;
  };
  if (is_digit(*at_)) return number();
  if (is_next("null")) return {Type::Null};
  if (is_next("true")) return {Type::Bool, 1};
  if (is_next("false")) return {Type::Bool, 0};
  // Python's json module writes these three.
  if (is_next("NaN")) return real(std::numeric_limits<double>::quiet_NaN());
  if (is_next("Infinity")) return real(std::numeric_limits<double>::infinity());
  if (is_next("-Infinity")) return real(-std::numeric_limits<double>::infinity());
  return number();
}

Token Reader::number() {
  const uint8_t* const start = at_;
  const bool is_negative = *at_ == '-';
  const uint8_t *const digits = at_ + is_negative, *at = digits;
  uint64_t value = 0;
  for (; at < end_ && is_digit(*at); ++at) value = 10 * value + (*at & 15u);
  if (at == digits || (*digits == '0' && at - digits > 1)) not_plain();
  const uint8_t* const integer_end = at;
  if (at < end_ && *at == '.') {
    at = after_digits(at + 1, end_);
    if (at == integer_end + 1) not_plain();
  }
  if (at < end_ && (*at | 32) == 'e')
    at = after_digits(at + 1 + (end_ - at > 1 && (at[1] == '+' || at[1] == '-')), end_);
  at_ = at;
  if (at == integer_end) {
    if (at - digits > 19 || value > uint64_t{INT64_MAX} + is_negative) not_plain();
    return {Type::Integer, is_negative ? 0 - value : value};
  }
  const std::optional<double> parsed = number_in<double>({start, at});
  if (!parsed) not_plain();
  return real(*parsed);
}

Items find_items(Bytes text) {
  Items items;
  const uint8_t *const start = text.data(), *const end = start + text.size();
  size_t depth = 0;
  for (const uint8_t* at = start; !items.is_closed; ++at) {
    at = find_byte(
        at, end, [](auto byte) { return (byte == '"') | (byte == ',') | ((byte | 32) == '{') | ((byte | 32) == '}'); });
    if (at < end && *at == '"') at = closing_quote(at + 1, end);
    if (at == end) break;
    if ((*at | 32) == '{') {
      ++depth;
    } else if (depth && (*at | 32) == '}') {
      --depth;
    } else if (!depth && (*at == ',' || *at == ']')) {
      const uint8_t* first = start + items.end;
      while (first < at && (*first == ' ' || *first == '\n' || *first == '\r' || *first == '\t')) ++first;
      items.extents.push_back({uint64_t(first - start), uint64_t(at - start)});
      items.end = size_t(at + 1 - start);
      items.is_closed = *at == ']';
    }
  }
  return items;
}

}  // namespace bale::json
