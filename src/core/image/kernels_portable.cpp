// The image kernels in plain C++, and the choice among the paths.
#include <algorithm>
#include <functional>

#include "image/kernels.h"

namespace bale::image {
namespace portable {

// Unsigned, so that overflow on damaged input wraps.
struct Lanes {
  uint32_t items[8];
};

template <class Number>
Lanes load_all(const Number* from) {
  Lanes lanes;
  for (size_t at = 0; at < 8; ++at) lanes.items[at] = uint32_t(int32_t{from[at]});
  return lanes;
}

template <class Operation>
Lanes combine(Lanes left, const Lanes& right, Operation operation) {
  for (size_t at = 0; at < 8; ++at) left.items[at] = operation(left.items[at], right.items[at]);
  return left;
}

inline Lanes operator+(const Lanes& left, const Lanes& right) { return combine(left, right, std::plus()); }
inline Lanes operator-(const Lanes& left, const Lanes& right) { return combine(left, right, std::minus()); }
inline Lanes operator*(const Lanes& left, const Lanes& right) { return combine(left, right, std::multiplies()); }

template <int kBits>
Lanes shift_right(Lanes lanes) {
  for (uint32_t& item : lanes.items) item = uint32_t(int32_t(item) >> kBits);
  return lanes;
}

inline Lanes splat(int32_t value) {
  Lanes lanes;
  std::fill_n(lanes.items, 8, uint32_t(value));
  return lanes;
}

inline Lanes load_bytes(const uint8_t* from) { return load_all(from); }
inline Lanes load_int16s(const int16_t* from) { return load_all(from); }
inline Lanes load_int32s(const int32_t* from) { return load_all(from); }

inline void store_bytes(const Lanes& lanes, uint8_t* to) {
  for (size_t at = 0; at < 8; ++at) to[at] = uint8_t(std::clamp(int32_t(lanes.items[at]), 0, 255));
}

inline void transpose(Lanes* v) {
  for (size_t row = 0; row < 8; ++row)
    for (size_t column = 0; column < row; ++column) std::swap(v[row].items[column], v[column].items[row]);
}

inline void store_transposed_bytes(Lanes* v, uint8_t* to, size_t stride) {
  transpose(v);
  for (size_t row = 0; row < 8; ++row) store_bytes(v[row], to + row * stride);
}

inline void transpose_bytes(const uint8_t* from, size_t stride, uint8_t* to) {
  for (size_t row = 0; row < 8; ++row)
    for (size_t column = 0; column < 8; ++column) to[8 * column + row] = from[row * stride + column];
}

#include "image/kernel_bodies.h"

}  // namespace portable

constinit const Kernels kPortableKernels = portable::kernels_named("portable code");

std::span<const Kernels* const> kernel_paths() {
#if defined(__x86_64__)
  static constexpr const Kernels* kPaths[] = {&kPortableKernels, &kAvx2Kernels};
  return {kPaths, __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") ? 2u : 1u};
#elif defined(__aarch64__)
  static constexpr const Kernels* kPaths[] = {&kPortableKernels, &kNeonKernels};
  return kPaths;
#else
  static constexpr const Kernels* kPaths[] = {&kPortableKernels};
  return kPaths;
#endif
}

}  // namespace bale::image
