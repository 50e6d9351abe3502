// The image kernels for x86-64 processors with AVX2 and BMI2.
#if defined(__x86_64__)
#include <immintrin.h>

#include <algorithm>

#include "image/kernels.h"

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,bmi,bmi2"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,bmi,bmi2")
#endif

namespace bale::image::avx2 {

struct Lanes {
  __m256i all;
};

inline Lanes operator+(Lanes left, Lanes right) { return {_mm256_add_epi32(left.all, right.all)}; }
inline Lanes operator-(Lanes left, Lanes right) { return {_mm256_sub_epi32(left.all, right.all)}; }
inline Lanes operator*(Lanes left, Lanes right) { return {_mm256_mullo_epi32(left.all, right.all)}; }

template <int kBits>
inline Lanes shift_right(Lanes lanes) {
  return {_mm256_srai_epi32(lanes.all, kBits)};
}

inline __m128i load_eight(const uint8_t* from) { return _mm_cvtsi64_si128(load<int64_t>(from)); }

inline Lanes splat(int32_t value) { return {_mm256_set1_epi32(value)}; }
inline Lanes load_bytes(const uint8_t* from) { return {_mm256_cvtepu8_epi32(load_eight(from))}; }
inline Lanes load_int32s(const int32_t* from) { return {_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from))}; }

inline Lanes load_int16s(const int16_t* from) {
  return {_mm256_cvtepi16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)))};
}

inline void store_bytes(Lanes lanes, uint8_t* to) {
  const __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(lanes.all), _mm256_extracti128_si256(lanes.all, 1));
  store(to, _mm_cvtsi128_si64(_mm_packus_epi16(words, words)));
}

inline void transpose(Lanes* v) {
  __m256i pairs[8], quads[8];
  for (size_t at = 0; at < 8; at += 2) {
    pairs[at] = _mm256_unpacklo_epi32(v[at].all, v[at + 1].all);
    pairs[at + 1] = _mm256_unpackhi_epi32(v[at].all, v[at + 1].all);
  }
  for (size_t at = 0; at < 8; at += 4)
    for (size_t half = 0; half < 2; ++half) {
      quads[at + 2 * half] = _mm256_unpacklo_epi64(pairs[at + half], pairs[at + half + 2]);
      quads[at + 2 * half + 1] = _mm256_unpackhi_epi64(pairs[at + half], pairs[at + half + 2]);
    }
  for (size_t at = 0; at < 4; ++at) {
    v[at].all = _mm256_permute2x128_si256(quads[at], quads[at + 4], 0x20);
    v[at + 4].all = _mm256_permute2x128_si256(quads[at], quads[at + 4], 0x31);
  }
}

// Four vectors as bytes, with the four bytes of each lane side by side.
inline __m256i pack_by_lane(const Lanes* v) {
  const __m256i bytes =
      _mm256_packus_epi16(_mm256_packs_epi32(v[0].all, v[1].all), _mm256_packs_epi32(v[2].all, v[3].all));
  const __m128i order = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  return _mm256_shuffle_epi8(bytes, _mm256_broadcastsi128_si256(order));
}

inline void store_two_rows(__m128i rows, uint8_t* to, size_t stride) {
  store(to, _mm_cvtsi128_si64(rows));
  store(to + stride, _mm_extract_epi64(rows, 1));
}

inline void store_transposed_bytes(const Lanes* v, uint8_t* to, size_t stride) {
  const __m256i left = pack_by_lane(v), right = pack_by_lane(v + 4);
  const __m256i first = _mm256_unpacklo_epi32(left, right), second = _mm256_unpackhi_epi32(left, right);
  store_two_rows(_mm256_castsi256_si128(first), to, stride);
  store_two_rows(_mm256_castsi256_si128(second), to + 2 * stride, stride);
  store_two_rows(_mm256_extracti128_si256(first, 1), to + 4 * stride, stride);
  store_two_rows(_mm256_extracti128_si256(second, 1), to + 6 * stride, stride);
}

inline void transpose_bytes(const uint8_t* from, size_t stride, uint8_t* to) {
  __m128i pairs[4];
  for (size_t at = 0; at < 4; ++at)
    pairs[at] = _mm_unpacklo_epi8(load_eight(from + 2 * at * stride), load_eight(from + (2 * at + 1) * stride));
  const __m128i upper[2] = {_mm_unpacklo_epi16(pairs[0], pairs[1]), _mm_unpackhi_epi16(pairs[0], pairs[1])};
  const __m128i lower[2] = {_mm_unpacklo_epi16(pairs[2], pairs[3]), _mm_unpackhi_epi16(pairs[2], pairs[3])};
  auto* const columns = reinterpret_cast<__m128i*>(to);
  for (size_t half = 0; half < 2; ++half) {
    _mm_storeu_si128(columns + 2 * half, _mm_unpacklo_epi32(upper[half], lower[half]));
    _mm_storeu_si128(columns + 2 * half + 1, _mm_unpackhi_epi32(upper[half], lower[half]));
  }
}

#include "image/kernel_bodies.h"

}  // namespace bale::image::avx2

#if defined(__clang__)
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

constinit const bale::image::Kernels bale::image::kAvx2Kernels = avx2::kernels_named("AVX2");
#endif
