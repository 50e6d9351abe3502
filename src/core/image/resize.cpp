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
        // NOLINTNEXTLINE(bugprone-incorrect-roundings): a weight is never negative.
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

// The bytes of one output row from `at` on. `from` is its first input row.
void blend_rows(const uint8_t* from, size_t stride, size_t row_size, std::span<const int32_t> weights, size_t at,
                uint8_t* to) {
  constexpr size_t kAtOnce = 64;
  for (; at < row_size; at += kAtOnce) {
    const size_t count = std::min(kAtOnce, row_size - at);
    int32_t sums[kAtOnce];
    std::fill_n(sums, count, kHalf);
    for (size_t tap = 0; tap < weights.size(); ++tap)
      for (size_t index = 0; index < count; ++index) sums[index] += from[tap * stride + at + index] * weights[tap];
    for (size_t index = 0; index < count; ++index) to[at + index] = uint8_t(sums[index] >> kFractionBits);
  }
}

#if defined(__x86_64__)
// Four rows at once. It writes a byte beyond each pixel.
__attribute__((target("avx2"))) void scale_four_rows(const uint8_t* from, size_t from_stride, const Filter& filter,
                                                     uint8_t* to, size_t to_stride, std::span<int32_t> columns) {
  // With the rows' pixels side by side, a tap is two loads.
  const size_t width = columns.size() / 16;
  auto* const wide = reinterpret_cast<__m256i*>(columns.data());
  for (size_t column = 0; column < width; ++column)
    for (size_t pair = 0; pair < 2; ++pair) {
      const uint8_t* const pixel = from + 2 * pair * from_stride + 4 * column;
      const __m128i both =
          _mm_insert_epi32(_mm_cvtsi32_si128(load<int32_t>(pixel)), load<int32_t>(pixel + from_stride), 1);
      _mm256_storeu_si256(wide + 2 * column + pair, _mm256_cvtepu8_epi32(both));
    }
  const int32_t* weight = filter.weights.data();
  const size_t span = filter.span;
  for (const size_t first : filter.firsts) {
    __m256i upper = _mm256_set1_epi32(kHalf), lower = upper;
    for (const __m256i *pixels = wide + 2 * first, *end = pixels + 2 * span; pixels != end; pixels += 2) {
      const __m256i factor = _mm256_set1_epi32(*weight++);
      upper = _mm256_add_epi32(upper, _mm256_mullo_epi32(_mm256_loadu_si256(pixels), factor));
      lower = _mm256_add_epi32(lower, _mm256_mullo_epi32(_mm256_loadu_si256(pixels + 1), factor));
    }
    const __m256i words =
        _mm256_packus_epi32(_mm256_srli_epi32(upper, kFractionBits), _mm256_srli_epi32(lower, kFractionBits));
    const __m256i bytes = _mm256_packus_epi16(words, words);
    const int32_t rows[] = {_mm256_cvtsi256_si32(bytes), _mm256_extract_epi32(bytes, 4), _mm256_extract_epi32(bytes, 1),
                            _mm256_extract_epi32(bytes, 5)};
    for (size_t row = 0; row < 4; ++row) std::memcpy(to + row * to_stride, &rows[row], 4);
    to += 3;
  }
}

// Like `blend_rows`. Returns how far it came.
__attribute__((target("avx2"))) size_t blend_rows_wide(const uint8_t* from, size_t stride, size_t row_size,
                                                       std::span<const int32_t> weights, uint8_t* to) {
  size_t at = 0;
  for (; at + 32 <= row_size; at += 32) {
    __m256i sums[4];
    for (__m256i& sum : sums) sum = _mm256_set1_epi32(kHalf);
    for (size_t tap = 0; tap < weights.size(); ++tap) {
      const __m256i factor = _mm256_set1_epi32(weights[tap]);
      for (size_t part = 0; part < 4; ++part) {
        const __m128i bytes = _mm_cvtsi64_si128(load<int64_t>(from + tap * stride + at + 8 * part));
        sums[part] = _mm256_add_epi32(sums[part], _mm256_mullo_epi32(_mm256_cvtepu8_epi32(bytes), factor));
      }
    }
    for (__m256i& sum : sums) sum = _mm256_srli_epi32(sum, kFractionBits);
    const __m256i bytes =
        _mm256_packus_epi16(_mm256_packus_epi32(sums[0], sums[1]), _mm256_packus_epi32(sums[2], sums[3]));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + at),
                        _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
  }
  return at;
}
#endif

}  // namespace

void resize_rgb(const uint8_t* from, size_t from_stride, Size from_size, uint8_t* to, Size to_size) {
  const Filter across(from_size.width, to_size.width), down(from_size.height, to_size.height);
  const size_t row_size = 3 * to_size.width, stride = row_size + 1;
  const std::unique_ptr<uint8_t[]> narrowed(new uint8_t[from_size.height * stride]);
  size_t row = 0;
#if defined(__x86_64__)
  const bool is_wide = __builtin_cpu_supports("avx2");
  std::vector<int32_t> columns(is_wide && from_size.height >= 4 ? 16 * from_size.width : 0);
  for (; is_wide && row + 4 <= from_size.height; row += 4)
    scale_four_rows(from + row * from_stride, from_stride, across, &narrowed[row * stride], stride, columns);
#endif
  for (; row < from_size.height; ++row) scale_row(from + row * from_stride, across, &narrowed[row * stride]);
  for (row = 0; row < to_size.height; ++row, to += row_size) {
    const uint8_t* const first = &narrowed[down.firsts[row] * stride];
    const auto weights = std::span(down.weights).subspan(row * down.span, down.span);
    size_t done = 0;
#if defined(__x86_64__)
    if (is_wide) done = blend_rows_wide(first, stride, row_size, weights, to);
#endif
    blend_rows(first, stride, row_size, weights, done, to);
  }
}

}  // namespace bale
