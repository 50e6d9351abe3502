// The protobuf wire format: a message is a run of (field number, wire type, value).
#pragma once

#include "base/varint.h"

namespace bale {

enum class WireType : uint8_t { Varint, Fixed64, Delimited, GroupStart, GroupEnd, Fixed32 };

struct WireField {
  uint32_t number;
  WireType type;
  // The value as stored, less the length of a delimited field. Empty for a group.
  Bytes value;

  bool is(uint32_t wanted, WireType wanted_type = WireType::Delimited) const {
    return number == wanted && type == wanted_type;
  }
};

class WireReader {
 public:
  explicit WireReader(Bytes message) : at_(message.data()), end_(at_ + message.size()) {}

  bool done() const { return at_ == end_; }
  Bytes rest() const { return {at_, end_}; }

  Bytes take(uint64_t size) {
    if (size > uint64_t(end_ - at_)) fail(Fault::Format, "a field runs past the end of its message");
    at_ += size;
    return {at_ - size, size};
  }

  WireField next() {
    const WireField field = next_token();
    if (field.type == WireType::GroupStart) skip_group(field.number, 1);
    if (field.type == WireType::GroupEnd) fail(Fault::Format, "a group ends that never began");
    return field;
  }

 private:
  WireField next_token() {
    const uint64_t tag = read_varint(at_, end_);
    if (tag < 8 || tag > UINT32_MAX) fail(Fault::Format, "a field number is out of range");
    const auto number = uint32_t(tag >> 3);
    const auto type = WireType(tag & 7);
    const uint8_t* const start = at_;
    switch (type) {
      case WireType::Delimited: return {number, type, take(read_varint(at_, end_))};
      case WireType::Varint: read_varint(at_, end_); return {number, type, {start, at_}};
      case WireType::Fixed32: return {number, type, take(4)};
      case WireType::Fixed64: return {number, type, take(8)};
      case WireType::GroupStart:
      case WireType::GroupEnd: return {number, type, {}};
    }
    fail(Fault::Format, "a field has an unknown wire type");
  }

  [[gnu::cold]] void skip_group(uint32_t number, int depth) {
    if (depth > 100) fail(Fault::Format, "groups nest more than 100 levels deep");
    for (;;) {
      const WireField field = next_token();
      if (field.type == WireType::GroupStart) skip_group(field.number, depth + 1);
      if (field.type != WireType::GroupEnd) continue;
      if (field.number != number) fail(Fault::Format, "a group ends that never began");
      return;
    }
  }

  const uint8_t* at_;
  const uint8_t* end_;
};

// The size of a delimited field whose number is below 16.
inline size_t delimited_size(size_t size) { return 1 + varint_size(size) + size; }

// Writes all of such a field but its value.
inline uint8_t* begin_delimited(uint8_t* to, uint8_t number, size_t size) {
  *to = uint8_t(number << 3 | uint8_t(WireType::Delimited));
  return write_varint(to + 1, size);
}

}  // namespace bale
