// A message's structure as MessagePack tokens, and the places of its array data.
#pragma once

#include <unordered_map>
#include <vector>

#include "message/format.h"

namespace bale::message {

enum class Type : uint8_t { Nil, Bool, Integer, Unsigned, Float, Text, Binary, List, Map, Extension };

struct Token {
  Type type;
  // A number's bits (Unsigned is beyond int64), the items of a list or map, or an extension's code.
  uint64_t word = 0;
  Bytes bytes = {};
};

class Reader {
 public:
  explicit Reader(Bytes structure) : at_(structure.data()), end_(at_ + structure.size()) {}

  bool done() const { return at_ == end_; }
  Bytes rest() const { return {at_, end_}; }

  // For a caller that has checked the bounds itself.
  void move_to(const uint8_t* at) { at_ = at; }

  [[gnu::always_inline]] Bytes take(uint64_t size) {
    if (size > uint64_t(end_ - at_)) fail(Fault::Corrupt, "a value runs past the end of the message's structure");
    at_ += size;
    return {at_ - size, size};
  }

  [[gnu::always_inline]] Token next() {
    const uint8_t tag = take(1)[0];
    if (tag < 0x80 || tag >= 0xe0) return {Type::Integer, uint64_t(int64_t(int8_t(tag)))};
    if (tag < 0xa0) return {tag < 0x90 ? Type::Map : Type::List, tag & 15u};
    if (tag < 0xc0) return {Type::Text, 0, take(tag & 31)};
    switch (tag) {
      case 0xc0: return {Type::Nil};
      case 0xc2:
      case 0xc3: return {Type::Bool, tag & 1u};
      case 0xc4:
      case 0xc5:
      case 0xc6: return {Type::Binary, 0, take(number(1u << (tag - 0xc4)))};
      case 0xc7:
      case 0xc8:
      case 0xc9: return extension(number(1u << (tag - 0xc7)));
      case 0xca: return {Type::Float, std::bit_cast<uint64_t>(double(std::bit_cast<float>(uint32_t(number(4)))))};
      case 0xcb: return {Type::Float, number(8)};
      case 0xcc:
      case 0xcd:
      case 0xce:
      case 0xcf: {
        const uint64_t value = number(1u << (tag - 0xcc));
        return {value >> 63 ? Type::Unsigned : Type::Integer, value};
      }
      case 0xd0:
      case 0xd1:
      case 0xd2:
      case 0xd3: {
        const unsigned size = 1u << (tag - 0xd0), unused = 64 - 8 * size;
        return {Type::Integer, uint64_t(int64_t(number(size) << unused) >> unused)};
      }
      case 0xd4:
      case 0xd5:
      case 0xd6:
      case 0xd7:
      case 0xd8: return extension(1u << (tag - 0xd4));
      case 0xd9:
      case 0xda:
      case 0xdb: return {Type::Text, 0, take(number(1u << (tag - 0xd9)))};
      case 0xdc:
      case 0xdd: return {Type::List, number(2u << (tag - 0xdc))};
      case 0xde:
      case 0xdf: return {Type::Map, number(2u << (tag - 0xde))};
    }
    fail(Fault::Corrupt, "the message's structure is not MessagePack");
  }

  uint64_t next_count() {
    const Token token = next();
    if (token.type != Type::Integer || token.word >> 63) fail(Fault::Corrupt, "a size in the message is not a count");
    return token.word;
  }

 private:
  [[gnu::always_inline]] uint64_t number(unsigned size) {
    const uint8_t* const from = take(size).data();
    if (end_ - from >= 8) return __builtin_bswap64(load<uint64_t>(from)) >> (64 - 8 * size);
    uint64_t value = 0;
    for (const uint8_t byte : Bytes(from, size)) value = value << 8 | byte;
    return value;
  }

  Token extension(uint64_t size) {
    const uint8_t code = take(1)[0];
    return {Type::Extension, code, take(size)};
  }

  const uint8_t* at_;
  const uint8_t* end_;
};

struct ArrayHeader {
  explicit ArrayHeader(Bytes payload);

  uint8_t code, flags;
  uint64_t parameter = 0;
  size_t rank = 0;
  int64_t shape[kMaxRank];
  // In memory, and in the message.
  size_t item_size;
  uint64_t stored_size;
};

// Data follows the structure in the order in which the structure mentions it, so nothing can overlap.
struct DataCursor {
  uint64_t offset, limit;

  Extent claim(uint64_t size) {
    const uint64_t start = aligned(offset, size);
    if (start > limit || size > limit - start) fail(Fault::Corrupt, "the message is cut off inside its array data");
    offset = start + size;
    return {start, offset};
  }

  void expect_end() const {
    if (offset != limit) fail(Fault::Corrupt, "there are bytes after the end of the message");
  }
};

// Checks the header. `head` begins the message and holds at least its structure.
Bytes structure_of(Bytes head);

// Moves past the rest of the value that `token` begins. Adds where its blobs of bytes lie to `blobs`, if given.
void skip(const Token& token, Reader& reader, DataCursor& data, int depth, std::vector<Extent>* blobs = nullptr);

// Blobs of bytes that were read to somewhere else, by the address of the gap that they left in their message.
using DetachedBlobs = std::unordered_map<const uint8_t*, Bytes>;

inline void check_depth(int depth) {
  if (depth > kMaxDepth) fail(Fault::Limit, "the value nests more than 100 levels deep, or contains itself");
}

}  // namespace bale::message
