// Lengths in real lists are mixed, so a loop that branches on each byte spends its time on mispredictions.
// Every path here finds the ends of many varints at once and treats all lengths alike.
#include "base/varint.h"

#include <algorithm>
#include <array>

#if defined(__x86_64__)
#include <immintrin.h>
#define SHUFFLE_TARGET __attribute__((target("avx2,bmi2,lzcnt,popcnt")))
#define AVX512_TARGET __attribute__((target("avx512f,avx512bw,avx512cd,avx512vbmi,avx512vbmi2,bmi2,popcnt")))
#elif defined(__aarch64__)
#include <arm_neon.h>
#define SHUFFLE_TARGET
#endif

namespace bale {
namespace {

size_t count_portable(Bytes run) {
  size_t count = 0, at = 0;
  for (; at + 8 <= run.size(); at += 8)
    count += ((~load<uint64_t>(&run[at]) & kContinuationBits) >> 7) * 0x0101010101010101 >> 56;
  for (; at < run.size(); ++at) count += run[at] < 0x80;
  return count;
}

inline int64_t decode_one(const uint8_t*& at, const uint8_t* end) {
  if (end - at >= 8) {
    const uint64_t word = load<uint64_t>(at), ends = ~word & kContinuationBits;
    if (ends) {
      at += std::countr_zero(ends) / 8 + 1;
      return int64_t(join_septets(word & (ends ^ (ends - 1))));
    }
  }
  return int64_t(read_varint(at, end));
}

void decode_portable(Bytes run, std::span<int64_t> out) {
  const uint8_t *at = run.data(), *end = at + run.size();
  for (int64_t& value : out) value = decode_one(at, end);
  if (at != end) fail(Fault::Format, "a varint is cut off");
}

uint8_t* encode_portable(std::span<const int64_t> values, uint8_t* to) {
  for (const int64_t value : values) {
    uint64_t word = uint64_t(value);
    if (word >> 56) {
      to = write_varint(to, word);
      continue;
    }
    store(to, varint_word(word));
    to += varint_size(word);
  }
  return to;
}

// The compiler vectorises this as widely as the function that it is inlined into allows.
[[gnu::always_inline]] inline void join_portable(std::span<const uint64_t> words, int64_t* __restrict to) {
  for (size_t at = 0; at < words.size(); ++at) to[at] = int64_t(join_septets(words[at]));
}

#ifdef SHUFFLE_TARGET
SHUFFLE_TARGET void join_wide(std::span<const uint64_t> words, int64_t* __restrict to) { join_portable(words, to); }

// The 32-bit lane for each of eight varints. AVX2 widens within the halves of a register, and this order undoes that.
#if defined(__x86_64__)
constexpr uint8_t kLanes[] = {0, 1, 4, 5, 2, 3, 6, 7};
#else
constexpr uint8_t kLanes[] = {0, 1, 2, 3, 4, 5, 6, 7};
#endif

// For each pattern of the places among 8 bytes where varints begin: how to move 4 bytes from each into its lane.
alignas(32) constexpr auto kShuffles = [] {
  std::array<std::array<uint8_t, 32>, 256> made{};
  for (unsigned starts = 0; starts < 256; ++starts)
    for (unsigned rest = starts, count = 0; rest; rest &= rest - 1, ++count)
      for (unsigned place = 0; place < 4; ++place)
        made[starts][4 * kLanes[count] + place] = uint8_t(unsigned(std::countr_zero(rest)) + place);
  return made;
}();

#if defined(__x86_64__)
SHUFFLE_TARGET inline uint32_t continuations_in_32(const uint8_t* at) {
  return uint32_t(_mm256_movemask_epi8(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(at))));
}

// Reads 16 bytes and writes 8 values, of which those past the varints that begin at `starts` mean nothing.
SHUFFLE_TARGET inline void shuffle_eight(const uint8_t* at, uint8_t starts, int64_t* to) {
  __m256i lanes = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(at)),
                                      _mm256_load_si256(reinterpret_cast<const __m256i*>(kShuffles[starts].data())));
  const __m256i stops = ~lanes & _mm256_set1_epi8(int8_t(0x80));
  lanes &= _mm256_sub_epi32(stops, _mm256_set1_epi32(1)) & _mm256_set1_epi8(0x7f);
  lanes = _mm256_maddubs_epi16(_mm256_set1_epi16(int16_t(0x8001)), lanes);
  lanes = _mm256_madd_epi16(lanes, _mm256_set1_epi32(0x40000001));
  auto* halves = reinterpret_cast<__m256i*>(to);
  _mm256_storeu_si256(halves, _mm256_unpacklo_epi32(lanes, _mm256_setzero_si256()));
  _mm256_storeu_si256(halves + 1, _mm256_unpackhi_epi32(lanes, _mm256_setzero_si256()));
}
#else
inline uint32_t continuations_in_32(const uint8_t* at) {
  uint32_t bits = 0;
  for (size_t word = 0; word < 4; ++word)
    bits |= uint32_t((load<uint64_t>(at + 8 * word) & kContinuationBits) * 0x0002040810204081 >> 56) << 8 * word;
  return bits;
}

inline void shuffle_eight(const uint8_t* at, uint8_t starts, int64_t* to) {
  const uint8x16_t source = vld1q_u8(at);
  for (size_t half = 0; half < 2; ++half) {
    const uint32x4_t lanes = vreinterpretq_u32_u8(vqtbl1q_u8(source, vld1q_u8(&kShuffles[starts][16 * half])));
    const uint32x4_t stops = vbicq_u32(vdupq_n_u32(0x80808080), lanes);
    const uint32x4_t kept = vandq_u32(vsubq_u32(stops, vdupq_n_u32(1)), vdupq_n_u32(0x7f7f7f7f));
    const uint16x8_t bytes = vreinterpretq_u16_u32(vandq_u32(lanes, kept));
    const uint32x4_t pairs = vreinterpretq_u32_u16(vsliq_n_u16(bytes, vshrq_n_u16(bytes, 8), 7));
    const uint32x4_t values = vsliq_n_u32(pairs, vshrq_n_u32(pairs, 16), 14);
    vst1q_s64(to + 4 * half, vreinterpretq_s64_u64(vmovl_u32(vget_low_u32(values))));
    vst1q_s64(to + 4 * half + 2, vreinterpretq_s64_u64(vmovl_high_u32(values)));
  }
}
#endif

SHUFFLE_TARGET size_t count_by_masks(Bytes run) {
  size_t count = 0;
  for (; run.size() >= 32; run = run.subspan(32)) count += size_t(std::popcount(~continuations_in_32(run.data())));
  return count + count_portable(run);
}

// Takes the varints that end in a window of 32 bytes. No quarter of it waits for another.
SHUFFLE_TARGET void decode_by_shuffles(Bytes run, std::span<int64_t> out) {
  const uint8_t *at = run.data(), *end = at + run.size();
  int64_t *to = out.data(), *out_end = to + out.size();
  while (end - at >= 40) {
    const uint32_t continuations = continuations_in_32(at), ends = ~continuations;
    const int count = std::popcount(ends);
    if (count == 0 || count + 8 > out_end - to) break;
    const uint32_t two_in_a_row = continuations & continuations >> 1;
    if (two_in_a_row & two_in_a_row >> 2) {
      for (int done = 0; done < count; ++done) *to++ = decode_one(at, end);
      continue;
    }
    const uint32_t starts = ends << 1 | 1;
    for (unsigned offset = 0; offset < 32; offset += 8) {
      int64_t* const place = to + std::popcount(starts & ((1u << offset) - 1));
      prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(place) + 2048));
      shuffle_eight(at + offset, uint8_t(starts >> offset), place);
    }
    to += count;
    at += std::bit_width(ends);
  }
  decode_portable({at, end}, {to, out_end});
}
#endif

#ifdef AVX512_TARGET
constexpr auto byte_table(auto value_at) {
  std::array<uint8_t, 64> made{};
  for (uint8_t at = 0; at < 64; ++at) made[at] = uint8_t(value_at(at));
  return made;
}
constexpr auto kPositions = byte_table([](int at) { return at; });
constexpr auto kLaneOfByte = byte_table([](int at) { return at / 8; });

// Gives each varint of a 64-byte window a 64-bit lane of its own, eight at a time.
AVX512_TARGET void decode_avx512(Bytes run, std::span<int64_t> out) {
  const uint8_t *at = run.data(), *end = at + run.size();
  int64_t *to = out.data(), *out_end = to + out.size();
  const __m512i positions = _mm512_loadu_si512(kPositions.data());
  while (at != end) {
    const uint64_t present = _bzhi_u64(~uint64_t{0}, unsigned(std::min<ptrdiff_t>(end - at, 64)));
    const __m512i window = _mm512_maskz_loadu_epi8(present, at);
    const uint64_t continuations = _mm512_movepi8_mask(window), ends = ~continuations & present;
    uint64_t eight_in_a_row = continuations & continuations >> 1;
    eight_in_a_row &= eight_in_a_row >> 2;
    eight_in_a_row &= eight_in_a_row >> 4;
    const int count = std::popcount(ends);
    if (count == 0 || count > out_end - to) break;
    if (eight_in_a_row) {
      for (int done = 0; done < count; ++done) *to++ = decode_one(at, end);
      continue;
    }
    const __m512i starts = _mm512_maskz_compress_epi8(ends << 1 | 1, positions);
    __m512i lane_of_byte = _mm512_loadu_si512(kLaneOfByte.data());
    for (int done = 0; done < count; done += 8) {
      const __m512i sources = _mm512_add_epi8(_mm512_maskz_permutexvar_epi8(~uint64_t{0}, lane_of_byte, starts),
                                              _mm512_set1_epi64(0x0706050403020100));
      __m512i lanes = _mm512_maskz_permutexvar_epi8(~uint64_t{0}, sources, window);
      const __m512i stops = ~lanes & _mm512_set1_epi8(int8_t(0x80));
      lanes &= (stops ^ _mm512_sub_epi64(stops, _mm512_set1_epi64(1))) & _mm512_set1_epi8(0x7f);
      lanes = _mm512_maddubs_epi16(_mm512_set1_epi16(int16_t(0x8001)), lanes);
      lanes = _mm512_madd_epi16(lanes, _mm512_set1_epi32(0x40000001));
      const __m512i low = _mm512_set1_epi64(0x0fffffff);
      lanes = (lanes & low) | (lanes >> 4 & ~low);
      prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(to + done) + 2048));
      _mm512_mask_storeu_epi64(to + done, __mmask8(_bzhi_u32(0xff, unsigned(count - done))), lanes);
      lane_of_byte = _mm512_add_epi8(lane_of_byte, _mm512_set1_epi8(8));
    }
    to += count;
    at += std::bit_width(ends);
  }
  decode_portable({at, end}, {to, out_end});
}

AVX512_TARGET void join_avx512(std::span<const uint64_t> words, int64_t* __restrict to) { join_portable(words, to); }

AVX512_TARGET uint8_t* encode_avx512(std::span<const int64_t> values, uint8_t* to) {
  for (; values.size() >= 8; values = values.subspan(8)) {
    const __m512i lanes = _mm512_loadu_si512(values.data());
    if (_mm512_test_epi64_mask(lanes, _mm512_set1_epi64(int64_t(0xff00000000000000)))) {
      to = encode_portable(values.first(8), to);
      continue;
    }
    const __m512i every_seventh_bit = _mm512_set1_epi64(0x312a231c150e0700);
    const __m512i septets =
        _mm512_maskz_multishift_epi64_epi8(~uint64_t{0}, every_seventh_bit, lanes) & _mm512_set1_epi8(0x7f);
    const __m512i used =
        _mm512_maskz_srlv_epi64(0xff, _mm512_set1_epi64(-1), _mm512_lzcnt_epi64(septets | _mm512_set1_epi64(1)));
    const uint64_t kept = _mm512_test_epi8_mask(used, used);
    _mm512_storeu_si512(to, _mm512_maskz_compress_epi8(kept, septets | (used & _mm512_set1_epi8(int8_t(0x80)))));
    to += std::popcount(kept);
  }
  // GCC leaves this out ahead of such a call, and the caller's next SSE instruction then stalls.
  _mm256_zeroupper();
  return encode_portable(values, to);
}
#endif

}  // namespace

std::vector<VarintPath> varint_paths() {
  std::vector<VarintPath> paths{{"portable", count_portable, decode_portable, encode_portable, join_portable}};
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"))
    paths.push_back({"avx2", count_by_masks, decode_by_shuffles, encode_portable, join_wide});
  if (__builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("avx512vbmi"))
    paths.push_back({"avx512", count_by_masks, decode_avx512, encode_avx512, join_avx512});
#elif defined(__aarch64__)
  paths.push_back({"neon", count_by_masks, decode_by_shuffles, encode_portable, join_wide});
#endif
  return paths;
}

const VarintPath varints = varint_paths().back();

}  // namespace bale
