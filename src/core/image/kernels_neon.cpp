// The image kernels for 64-bit Arm, where NEON is always present.
#if defined(__aarch64__)
#include <arm_neon.h>

#include <algorithm>

#include "image/kernels.h"

namespace bale::image {
namespace neon {

// Unsigned, so that overflow on damaged input wraps.
struct Lanes {
  uint32x4_t low, high;
};

inline Lanes operator+(Lanes left, Lanes right) { return {left.low + right.low, left.high + right.high}; }
inline Lanes operator-(Lanes left, Lanes right) { return {left.low - right.low, left.high - right.high}; }
inline Lanes operator*(Lanes left, Lanes right) { return {left.low * right.low, left.high * right.high}; }

inline Lanes from_signed(int32x4_t low, int32x4_t high) {
  return {vreinterpretq_u32_s32(low), vreinterpretq_u32_s32(high)};
}

template <int kBits>
inline Lanes shift_right(Lanes lanes) {
  return from_signed(vshrq_n_s32(vreinterpretq_s32_u32(lanes.low), kBits),
                     vshrq_n_s32(vreinterpretq_s32_u32(lanes.high), kBits));
}

inline Lanes splat(int32_t value) { return from_signed(vdupq_n_s32(value), vdupq_n_s32(value)); }
inline Lanes load_int32s(const int32_t* from) { return from_signed(vld1q_s32(from), vld1q_s32(from + 4)); }

inline Lanes load_bytes(const uint8_t* from) {
  const uint16x8_t words = vmovl_u8(vld1_u8(from));
  return {vmovl_u16(vget_low_u16(words)), vmovl_high_u16(words)};
}

inline Lanes load_int16s(const int16_t* from) {
  const int16x8_t words = vld1q_s16(from);
  return from_signed(vmovl_s16(vget_low_s16(words)), vmovl_high_s16(words));
}

inline uint8x8_t to_bytes(Lanes lanes) {
  return vqmovun_s16(vqmovn_high_s32(vqmovn_s32(vreinterpretq_s32_u32(lanes.low)), vreinterpretq_s32_u32(lanes.high)));
}

inline void store_bytes(Lanes lanes, uint8_t* to) { vst1_u8(to, to_bytes(lanes)); }

// Interleaving row i with row i + 4, three times over, transposes eight rows.
inline void transpose(Lanes* v) {
  for (size_t round = 0; round < 3; ++round) {
    Lanes zipped[8];
    for (size_t at = 0; at < 4; ++at) {
      zipped[2 * at] = {vzip1q_u32(v[at].low, v[at + 4].low), vzip2q_u32(v[at].low, v[at + 4].low)};
      zipped[2 * at + 1] = {vzip1q_u32(v[at].high, v[at + 4].high), vzip2q_u32(v[at].high, v[at + 4].high)};
    }
    for (size_t at = 0; at < 8; ++at) v[at] = zipped[at];
  }
}

inline void store_transposed(uint8x8_t* rows, uint8_t* to, size_t stride) {
  for (size_t round = 0; round < 3; ++round) {
    uint8x8_t zipped[8];
    for (size_t at = 0; at < 4; ++at) {
      zipped[2 * at] = vzip1_u8(rows[at], rows[at + 4]);
      zipped[2 * at + 1] = vzip2_u8(rows[at], rows[at + 4]);
    }
    for (size_t at = 0; at < 8; ++at) rows[at] = zipped[at];
  }
  for (size_t at = 0; at < 8; ++at) vst1_u8(to + at * stride, rows[at]);
}

inline void store_transposed_bytes(const Lanes* v, uint8_t* to, size_t stride) {
  uint8x8_t rows[8];
  for (size_t at = 0; at < 8; ++at) rows[at] = to_bytes(v[at]);
  store_transposed(rows, to, stride);
}

inline void transpose_bytes(const uint8_t* from, size_t stride, uint8_t* to) {
  uint8x8_t rows[8];
  for (size_t at = 0; at < 8; ++at) rows[at] = vld1_u8(from + at * stride);
  store_transposed(rows, to, 8);
}

#include "image/kernel_bodies.h"

}  // namespace neon

constinit const Kernels kNeonKernels = neon::kernels_named("NEON");

}  // namespace bale::image
#endif
