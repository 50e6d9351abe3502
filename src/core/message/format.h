// The constants of a message. docs/spec-message.md is the specification.
#pragma once

#include "base/bytes.h"

namespace bale::message {

// c1 'B' version flags, then the size of the structure as a u64. MessagePack never uses the byte c1.
constexpr size_t kHeaderSize = 12;
constexpr uint32_t kPreamble = 0x000142c1;
constexpr int kMaxRank = 32;
// Bytes and text of this size go among the array data, where they are copied once and may exceed 4 GiB.
constexpr size_t kBlobSize = 16 << 10;

enum class Extension : uint8_t { Tuple = 1, Set, FrozenSet, BigInteger, Complex, Array, Scalar, Blob, Object };

enum ArrayFlags : uint8_t { kFortran = 1, kBigEndian = 2, kTensor = 4, kPacking = 24 };

// Dtype codes below this are NumPy's plain numbers. From kFirstParametric on, a parameter follows the flags.
constexpr uint8_t kPlainDtypes = 14, kFirstParametric = 64;
constexpr uint8_t kInt32 = 3, kInt64 = 4;
constexpr uint8_t kItemSizes[kPlainDtypes] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 8, 16};

// Where data of `size` bytes begins, if what precedes it ends at `offset`.
inline uint64_t aligned(uint64_t offset, uint64_t size) {
  const uint64_t mask = size >= 1024 ? 63 : 7;
  return (offset + mask) & ~mask;
}

// The bytes that each integer of a packed array takes, or 0 if the array is not packed.
inline size_t packed_width(uint8_t flags) { return size_t{1} << ((flags & kPacking) >> 3) >> 1; }

// The packing flags for the narrowest unsigned width that holds all values and saves room, or 0.
uint8_t choose_packing(Bytes values, size_t item_size);
void pack(Bytes values, size_t item_size, size_t width, uint8_t* to);
void unpack(Bytes packed, size_t width, size_t item_size, uint8_t* to);

}  // namespace bale::message
