#include "image/resize.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <vector>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace bale {
namespace {

constexpr int kFractionBits = 22;
constexpr int32_t kHalf = 1 << (kFractionBits - 1);

// Output i is the weighted sum of `span` inputs from `firsts[i]` on. The weights are never negative and add up to 1.
struct Filter {
  size_t span;
  std::vector<size_t> firsts;
  std::vector<int32_t> weights;

  Filter(size_t inputs, size_t outputs) : firsts(outputs) {
    const double step = double(inputs) / double(outputs), radius = std::max(step, 1.0);
    span = std::min(inputs, size_t(2 * radius) + 1);
    weights.resize(outputs * span);
    for (size_t output = 0; output < outputs; ++output) {
      const double centre = (double(output) + 0.5) * step;
      firsts[output] = std::min(size_t(std::max(centre - radius + 0.5, 0.0)), inputs - span);
      const auto height = [&](size_t tap) {
        return std::max(0.0, 1 - std::abs(double(firsts[output] + tap) - centre + 0.5) * (1 / radius));
      };
      double total = 0;
      for (size_t tap = 0; tap < span; ++tap) total += height(tap);
      for (size_t tap = 0; tap < span; ++tap)
        weights[output * span + tap] = int32_t(0.5 + height(tap) / total * (1 << kFractionBits));
    }
  }
};

void scale_row(const uint8_t* from, const Filter& filter, uint8_t* to) {
  const int32_t* weights = filter.weights.data();
  for (const size_t first : filter.firsts) {
    for (size_t channel = 0; channel < 3; ++channel) {
      int32_t sum = kHalf;
      for (size_t tap = 0; tap < filter.span; ++tap) sum += from[4 * (first + tap) + channel] * weights[tap];
      *to++ = uint8_t(sum >> kFractionBits);
    }
    weights += filter.span;
  }
}

[[gnu::always_inline]] inline void scale_columns(const uint8_t* from, size_t row_size, const Filter& filter,
                                                 uint8_t* to) {
  std::vector<int32_t> row(row_size);
  int32_t* __restrict const sums = row.data();
  const int32_t* weight = filter.weights.data();
  for (const size_t first : filter.firsts) {
    std::fill_n(sums, row_size, kHalf);
    for (size_t tap = 0; tap < filter.span; ++tap) {
      const uint8_t* __restrict const source = from + (first + tap) * row_size;
      if (const int32_t factor = *weight++)
        for (size_t at = 0; at < row_size; ++at) sums[at] += source[at] * factor;
    }
    for (size_t at = 0; at < row_size; ++at) *to++ = uint8_t(sums[at] >> kFractionBits);
  }
}

#if defined(__x86_64__)
// Two rows at once.
__attribute__((target("avx2"))) void scale_two_rows(const uint8_t* from, size_t from_stride, const Filter& filter,
                                                    uint8_t* to, size_t to_stride) {
  const int32_t* weight = filter.weights.data();
  const size_t span = filter.span;
  for (const size_t first : filter.firsts) {
    __m256i sums = _mm256_set1_epi32(kHalf);
    for (const uint8_t *pixel = from + 4 * first, *end = pixel + 4 * span; pixel != end; pixel += 4) {
      const __m128i pair =
          _mm_insert_epi32(_mm_cvtsi32_si128(load<int32_t>(pixel)), load<int32_t>(pixel + from_stride), 1);
      sums = _mm256_add_epi32(sums, _mm256_mullo_epi32(_mm256_cvtepu8_epi32(pair), _mm256_set1_epi32(*weight++)));
    }
    const __m256i bytes = _mm256_shuffle_epi8(_mm256_srli_epi32(sums, kFractionBits), _mm256_set1_epi32(0x00080400));
    const int32_t upper = _mm256_cvtsi256_si32(bytes), lower = _mm256_extract_epi32(bytes, 4);
    std::memcpy(to, &upper, 3);
    std::memcpy(to + to_stride, &lower, 3);
    to += 3;
  }
}

__attribute__((target("avx2"))) void scale_columns_wide(const uint8_t* from, size_t row_size, const Filter& filter,
                                                        uint8_t* to) {
  scale_columns(from, row_size, filter, to);
}
#endif

}  // namespace

void resize_rgb(const uint8_t* from, Size from_size, uint8_t* to, Size to_size) {
  const Filter across(from_size.width, to_size.width), down(from_size.height, to_size.height);
  const size_t from_stride = 4 * from_size.width, stride = 3 * to_size.width;
  const std::unique_ptr<uint8_t[]> narrowed(new uint8_t[from_size.height * stride]);
  size_t row = 0;
#if defined(__x86_64__)
  const bool is_wide = __builtin_cpu_supports("avx2");
  for (; is_wide && row + 2 <= from_size.height; row += 2)
    scale_two_rows(from + row * from_stride, from_stride, across, &narrowed[row * stride], stride);
#endif
  for (; row < from_size.height; ++row) scale_row(from + row * from_stride, across, &narrowed[row * stride]);
#if defined(__x86_64__)
  if (is_wide) return scale_columns_wide(narrowed.get(), stride, down, to);
#endif
  scale_columns(narrowed.get(), stride, down, to);
}

}  // namespace bale
