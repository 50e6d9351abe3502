// The vocabulary of the core: spans of bytes, little-endian loads, and the one exception.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace bale {

static_assert(std::endian::native == std::endian::little && sizeof(size_t) == 8,
              "bale needs a 64-bit little-endian processor");

using Bytes = std::span<const uint8_t>;

constexpr int kMaxDepth = 100;

// A half-open range of offsets. Python sees an array of these as int64 with shape (n, 2).
struct Extent {
  uint64_t start;
  uint64_t end;

  uint64_t size() const { return end - start; }
};

// Each becomes the Python exception of the same name.
enum class Fault { Format, Corrupt, Schema, Unsafe, Limit };

struct Error : std::runtime_error {
  Error(Fault fault, const std::string& cause) : std::runtime_error(cause), fault(fault) {}
  Fault fault;
  std::string field;
};

// Out of line, so that a bounds check costs a hot loop one branch and no more.
[[noreturn, gnu::cold, gnu::noinline]] inline void fail(Fault fault, std::string_view cause) {
  throw Error(fault, std::string(cause));
}

template <class T>
T load(const uint8_t* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void store(uint8_t* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

// Unlike memcpy, this accepts the null pointer of an empty span. Returns the end of the copy.
inline uint8_t* copy_bytes(uint8_t* to, Bytes from) {
  if (!from.empty()) std::memcpy(to, from.data(), from.size());
  return to + from.size();
}

inline void prefetch(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");  // Without this, GCC drops a loop or a function that only prefetches.
}

// The processor does not foresee a parser's steps from record to record. Of a large one, only the ends are parsed.
inline void prefetch_ahead(std::span<const Bytes> records, size_t row) {
  if (row + 6 >= records.size()) return;
  const Bytes record = records[row + 6];
  const size_t head = record.size() > 1024 ? 128 : record.size();
  for (size_t at = 0; at < head; at += 64) prefetch(&record[at]);
  if (head < record.size())
    for (size_t back = 1; back < 320; back += 64) prefetch(&record[record.size() - back]);
}

inline std::string_view as_text(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

inline Bytes as_bytes(std::string_view text) { return {reinterpret_cast<const uint8_t*>(text.data()), text.size()}; }

// Field names are short, and a call to memcmp would cost more than the comparison.
inline bool same_name(std::string_view left, std::string_view right) {
  const size_t size = left.size();
  if (size != right.size()) return false;
  const uint8_t *a = as_bytes(left).data(), *b = as_bytes(right).data();
  const auto ends_match = [&]<class Word>(Word) {
    const size_t last = size - sizeof(Word);
    return ((load<Word>(a) ^ load<Word>(b)) | (load<Word>(a + last) ^ load<Word>(b + last))) == 0;
  };
  if (size > 16) return std::memcmp(a, b, size) == 0;
  if (size >= 8) return ends_match(uint64_t{});
  if (size >= 4) return ends_match(uint32_t{});
  if (size >= 2) return ends_match(uint16_t{});
  return size == 0 || *a == *b;
}

}  // namespace bale
