// Copying for output that is too large to stay in a core's cache anyway.
#pragma once

#include "base/bytes.h"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace bale {

// Ordinary stores first fetch each line that they overwrite, and push the input out of the cache. These do neither.
class BulkCopier {
 public:
  explicit BulkCopier(size_t total_size) : is_streaming_(total_size >= 1 << 20) {}
  BulkCopier(const BulkCopier&) = delete;

#if defined(__x86_64__)
  ~BulkCopier() { _mm_sfence(); }

  uint8_t* copy(uint8_t* to, Bytes from) const {
    if (is_streaming_ && from.size() >= 2048) {
      const size_t head = -reinterpret_cast<uintptr_t>(to) % 64;
      to = copy_bytes(to, from.first(head));
      for (from = from.subspan(head); from.size() >= 64; from = from.subspan(64), to += 64)
        for (size_t at = 0; at < 64; at += 16)
          _mm_stream_si128(reinterpret_cast<__m128i*>(to + at), load<__m128i>(from.data() + at));
    }
    return copy_bytes(to, from);
  }
#else
  uint8_t* copy(uint8_t* to, Bytes from) const { return copy_bytes(to, from); }
#endif

 private:
  [[maybe_unused]] bool is_streaming_;
};

}  // namespace bale
