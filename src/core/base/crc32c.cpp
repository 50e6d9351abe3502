// Polynomials are bit-reflected, as in the CRC instructions: bit 31 stands for x^0.
#include "base/crc32c.h"

#include <algorithm>
#include <array>

#if defined(__x86_64__)
#include <immintrin.h>
#define CRC_TARGET __attribute__((target("sse4.2")))
#define MIXED_TARGET __attribute__((target("sse4.2,pclmul")))
#define WIDE_TARGET __attribute__((target("sse4.2,pclmul,avx2,vpclmulqdq")))
#define FOLD_TARGET __attribute__((target("sse4.2,pclmul,avx512f,avx512vl,vpclmulqdq")))
#elif defined(__aarch64__)
#if defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif
#if defined(__clang__)
#define CRC_TARGET __attribute__((target("crc")))
#else
#include <arm_acle.h>
#define CRC_TARGET __attribute__((target("+crc")))
#endif
#endif

namespace bale {
namespace {

constexpr uint32_t times_x(uint32_t value) { return (value >> 1) ^ (value & 1 ? 0x82f63b78 : 0); }

constexpr uint32_t x_to_the(size_t power) {
  uint32_t value = 0x80000000;
  while (power--) value = times_x(value);
  return value;
}

constexpr uint32_t multiply(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (; a; a <<= 1, b = times_x(b)) product ^= a >> 31 ? b : 0;
  return product;
}

// Advances a register over `Distance` zero bytes, with one table for each of its four bytes.
template <size_t Distance>
uint32_t skip_zeros(uint32_t state) {
  static constexpr auto tables = [] {
    const uint32_t factor = x_to_the(8 * Distance);
    std::array<std::array<uint32_t, 256>, 4> made{};
    for (uint32_t place = 0; place < 4; ++place)
      for (uint32_t byte = 0; byte < 256; ++byte) made[place][byte] = multiply(byte << 8 * place, factor);
    return made;
  }();
  return tables[0][state & 255] ^ tables[1][state >> 8 & 255] ^ tables[2][state >> 16 & 255] ^ tables[3][state >> 24];
}

uint32_t advance_portable(uint32_t state, const uint8_t* data, size_t size) {
  for (; size >= 8; data += 8, size -= 8)
    state = skip_zeros<8>(state ^ load<uint32_t>(data)) ^ skip_zeros<4>(load<uint32_t>(data + 4));
  for (; size; --size) state = skip_zeros<1>(state ^ *data++);
  return state;
}

#if defined(__x86_64__)
// Narrowing it between steps would add a fourth cycle to each.
using Register = uint64_t;
CRC_TARGET inline Register step8(Register state, uint64_t word) { return _mm_crc32_u64(state, word); }
CRC_TARGET inline uint32_t step1(uint32_t state, uint8_t byte) { return _mm_crc32_u8(state, byte); }
#elif defined(__aarch64__) && defined(__clang__)
using Register = uint32_t;
CRC_TARGET inline uint32_t step8(uint32_t state, uint64_t word) { return __builtin_arm_crc32cd(state, word); }
CRC_TARGET inline uint32_t step1(uint32_t state, uint8_t byte) { return __builtin_arm_crc32cb(state, byte); }
#elif defined(__aarch64__)
using Register = uint32_t;
CRC_TARGET inline uint32_t step8(uint32_t state, uint64_t word) { return __crc32cd(state, word); }
CRC_TARGET inline uint32_t step1(uint32_t state, uint8_t byte) { return __crc32cb(state, byte); }
#endif

#ifdef CRC_TARGET
// The instruction takes three cycles but can start every cycle, so three stripes run side by side.
template <size_t Stripe>
CRC_TARGET inline uint32_t advance_stripes(uint32_t state, const uint8_t*& data, size_t& size) {
  for (; size >= 3 * Stripe; data += 3 * Stripe, size -= 3 * Stripe) {
    Register first = state, second = 0, third = 0;
    for (size_t at = 0; at < Stripe; at += 8) {
      first = step8(first, load<uint64_t>(data + at));
      second = step8(second, load<uint64_t>(data + Stripe + at));
      third = step8(third, load<uint64_t>(data + 2 * Stripe + at));
    }
    state = skip_zeros<Stripe>(skip_zeros<Stripe>(uint32_t(first)) ^ uint32_t(second)) ^ uint32_t(third);
  }
  return state;
}

CRC_TARGET uint32_t advance_instructions(uint32_t state, const uint8_t* data, size_t size) {
  state = advance_stripes<1024>(state, data, size);
  state = advance_stripes<80>(state, data, size);
  Register words = state;
  for (; size >= 8; data += 8, size -= 8) words = step8(words, load<uint64_t>(data));
  for (state = uint32_t(words); size; --size) state = step1(state, *data++);
  return state;
}
#endif

#ifdef FOLD_TARGET
// What the two halves of a 16-byte lane are multiplied by to move it `Distance` bytes along.
template <size_t Distance>
MIXED_TARGET inline __m128i fold_factors() {
  constexpr uint32_t low = x_to_the(8 * Distance + 31), high = x_to_the(8 * Distance - 33);
  return _mm_set_epi64x(high, low);
}

constexpr int kXorOfThree = 0x96;

template <size_t Distance>
FOLD_TARGET inline __m512i fold(__m512i lanes, __m512i onto) {
  const __m512i factors = _mm512_maskz_broadcast_i32x4(0xffff, fold_factors<Distance>());
  return _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(lanes, factors, 0x00),
                                   _mm512_clmulepi64_epi128(lanes, factors, 0x11), onto, kXorOfThree);
}

template <size_t Distance>
MIXED_TARGET inline __m128i fold(__m128i lane, __m128i onto) {
  const __m128i factors = fold_factors<Distance>();
  return _mm_clmulepi64_si128(lane, factors, 0x00) ^ _mm_clmulepi64_si128(lane, factors, 0x11) ^ onto;
}

MIXED_TARGET inline uint32_t state_of(__m128i lane) {
  return uint32_t(step8(step8(0, uint64_t(_mm_cvtsi128_si64(lane))), uint64_t(_mm_extract_epi64(lane, 1))));
}

MIXED_TARGET inline uint32_t state_of(const __m128i (&lanes)[4]) {
  return state_of(fold<32>(fold<16>(lanes[0], lanes[1]), fold<16>(lanes[2], lanes[3])));
}

// Multiplying and the CRC instruction use different parts of a core, so each takes half of every block.
MIXED_TARGET uint32_t advance_mixed(uint32_t state, const uint8_t* data, size_t size) {
  constexpr size_t kRounds = 20, kFolded = 64 * (kRounds + 1), kStripe = 24 * kRounds, kBlock = kFolded + 3 * kStripe;
  for (; size >= kBlock; data += kBlock, size -= kBlock) {
    __m128i lanes[4];
    std::memcpy(lanes, data, sizeof lanes);
    lanes[0] ^= _mm_cvtsi32_si128(int(state));
    Register stripes[3] = {};
    for (size_t round = 0; round < kRounds; ++round) {
      for (size_t lane = 0; lane < 4; ++lane)
        lanes[lane] = fold<64>(lanes[lane], load<__m128i>(data + 64 * (round + 1) + 16 * lane));
      for (size_t word = 0; word < 3; ++word)
        for (size_t stripe = 0; stripe < 3; ++stripe)
          stripes[stripe] =
              step8(stripes[stripe], load<uint64_t>(data + kFolded + stripe * kStripe + 24 * round + 8 * word));
    }
    state = state_of(lanes);
    for (const Register stripe : stripes) state = skip_zeros<kStripe>(state) ^ uint32_t(stripe);
  }
  return advance_instructions(state, data, size);
}

template <size_t Distance>
WIDE_TARGET inline __m256i fold(__m256i lanes, __m256i onto) {
  const __m256i factors = _mm256_broadcastsi128_si256(fold_factors<Distance>());
  return _mm256_clmulepi64_epi128(lanes, factors, 0x00) ^ _mm256_clmulepi64_epi128(lanes, factors, 0x11) ^ onto;
}

WIDE_TARGET inline __m256i load_lanes(const uint8_t* at) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(at));
}

MIXED_TARGET inline uint64_t product(Register a, uint32_t b) {
  return uint64_t(_mm_cvtsi128_si64(_mm_clmulepi64_si128(_mm_cvtsi32_si128(int(a)), _mm_cvtsi32_si128(int(b)), 0)));
}

// The same mix with wider lanes, and in a block of any number of rounds, so that it serves small records too.
WIDE_TARGET uint32_t advance_wide(uint32_t state, const uint8_t* data, size_t size) {
  constexpr size_t kFoldedStep = 128, kStripeStep = 40, kRound = kFoldedStep + 3 * kStripeStep, kMostRounds = 64;
  // What moves a register over so many steps of a stripe, once the CRC instruction has reduced the product.
  static constexpr auto kFactors = [] {
    std::array<uint32_t, 3 * kMostRounds + 1> made{0, x_to_the(8 * kStripeStep - 33)};
    for (size_t steps = 2; steps < made.size(); ++steps)
      made[steps] = multiply(made[steps - 1], x_to_the(8 * kStripeStep));
    return made;
  }();
  if (size < 2 * kRound) return advance_instructions(state, data, size);
  while (size >= kRound) {
    const size_t rounds = std::min(size / kRound, kMostRounds), stripe_size = rounds * kStripeStep;
    const uint8_t* words = data + rounds * kFoldedStep;
    __m256i lanes[4];
    for (size_t lane = 0; lane < 4; ++lane) lanes[lane] = load_lanes(data + 32 * lane);
    lanes[0] ^= _mm256_zextsi128_si256(_mm_cvtsi32_si128(int(state)));
    Register stripes[3] = {};
    for (size_t round = 1;; ++round, words += kStripeStep) {
      for (size_t at = 0; at < kStripeStep; at += 8)
        for (size_t stripe = 0; stripe < 3; ++stripe)
          stripes[stripe] = step8(stripes[stripe], load<uint64_t>(words + stripe * stripe_size + at));
      if (round == rounds) break;
      for (size_t lane = 0; lane < 4; ++lane)
        lanes[lane] = fold<kFoldedStep>(lanes[lane], load_lanes(data + round * kFoldedStep + 32 * lane));
    }
    const __m256i both = fold<32>(fold<64>(lanes[0], lanes[2]), fold<64>(lanes[1], lanes[3]));
    const uint32_t folded = state_of(fold<16>(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1)));
    const uint64_t moved = product(folded, kFactors[3 * rounds]) ^ product(stripes[0], kFactors[2 * rounds]) ^
                           product(stripes[1], kFactors[rounds]);
    state = uint32_t(step8(0, moved) ^ stripes[2]);
    data += rounds * kRound;
    size -= rounds * kRound;
  }
  // GCC leaves this out ahead of such a call, and the caller's next SSE instruction then stalls.
  _mm256_zeroupper();
  return advance_instructions(state, data, size);
}

FOLD_TARGET uint32_t advance_folding(uint32_t state, const uint8_t* data, size_t size) {
  if (size < 256) return advance_instructions(state, data, size);
  __m512i a = _mm512_xor_si512(_mm512_loadu_si512(data), _mm512_maskz_set1_epi32(1, int(state)));
  __m512i b = _mm512_loadu_si512(data + 64), c = _mm512_loadu_si512(data + 128), d = _mm512_loadu_si512(data + 192);
  for (data += 256, size -= 256; size >= 256; data += 256, size -= 256) {
    a = fold<256>(a, _mm512_loadu_si512(data));
    b = fold<256>(b, _mm512_loadu_si512(data + 64));
    c = fold<256>(c, _mm512_loadu_si512(data + 128));
    d = fold<256>(d, _mm512_loadu_si512(data + 192));
  }
  a = fold<128>(fold<64>(a, b), fold<64>(c, d));
  for (; size >= 64; data += 64, size -= 64) a = fold<64>(a, _mm512_loadu_si512(data));
  alignas(64) __m128i lanes[4];
  _mm512_store_si512(lanes, a);
  state = state_of(lanes);
  _mm256_zeroupper();
  return advance_instructions(state, data, size);
}
#endif

const auto advance_fastest = crc_paths().back().advance;

}  // namespace

std::vector<CrcPath> crc_paths() {
  std::vector<CrcPath> paths{{"portable", advance_portable}};
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("sse4.2")) paths.push_back({"sse4.2", advance_instructions});
  if (__builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("pclmul")) paths.push_back({"pclmul", advance_mixed});
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq")) paths.push_back({"avx2", advance_wide});
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("vpclmulqdq"))
    paths.push_back({"vpclmulqdq", advance_folding});
#elif defined(__aarch64__) && defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_CRC32) paths.push_back({"arm-crc", advance_instructions});
#elif defined(__aarch64__) && defined(__APPLE__)
  paths.push_back({"arm-crc", advance_instructions});
#endif
  return paths;
}

uint32_t crc32c(Bytes data, uint32_t crc) { return ~advance_fastest(~crc, data.data(), data.size()); }

}  // namespace bale
