// The inner loops of decoding and resizing. They are written once, in kernel_bodies.h, and compiled for each kind of
// processor. All paths give the same bytes.
#pragma once

#include "image/huffman.h"
#include "image/plane.h"

namespace bale::image {

// The tables of the blocks in one MCU, in the order in which they are coded.
struct McuLayout {
  struct Block {
    const HuffmanTable *dc, *ac;
    size_t component;
  };
  Block blocks[10];
  size_t block_count = 0;
};

struct ScanState {
  BitReader reader;
  // The end of the present restart interval.
  const uint8_t* end = nullptr;
  uint32_t predictions[3] = {};
};

// Blocks of 64 coefficients in natural order, and where their pixels go.
struct BlockRow {
  const int16_t* coefficients;
  size_t count, coefficient_step;
  const int32_t* quantization;
  Plane pixels;
  size_t pixel_step;
};

// Output i is the weighted sum of `span` inputs from `firsts[i]` on. The outputs are padded to a multiple of 8.
struct Filter {
  static constexpr int kFractionBits = 22;
  size_t span = 0, output_count = 0;
  std::vector<uint32_t> firsts;
  std::vector<int32_t> weights;
};

struct Kernels {
  const char* name;
  // Decodes `count` MCUs into zeroed `coefficients`, which have one spare item. Returns false on damage.
  bool (*decode_mcus)(const McuLayout& layout, ScanState& state, size_t count, int16_t* coefficients);
  // The same, but only finds where the MCUs end.
  bool (*skip_mcus)(const McuLayout& layout, ScanState& state, size_t count);
  // Inverse DCTs to 8, 4, 2 and 1 pixels on a side.
  void (*inverse_dcts[4])(const BlockRow& row);
  // Blends two rows 3 to 1, and doubles the width with the same weights. `sums` has room for `count` + 2 items.
  void (*upsample)(const uint8_t* near, const uint8_t* far, size_t count, int even_bias, int odd_bias, int16_t* sums,
                   uint8_t* to);
  void (*to_rgb)(const uint8_t* y, const uint8_t* cb, const uint8_t* cr, size_t count, uint8_t* red, uint8_t* green,
                 uint8_t* blue);
  // `columns` has room for 8 bytes for each input column, and for 8 columns more.
  void (*resize_across)(Plane from, Size size, const Filter& filter, uint8_t* columns, Plane to);
  void (*resize_down)(Plane from, size_t width, const Filter& filter, size_t output, uint8_t* to);
  void (*split_rgb)(const uint8_t* from, size_t count, uint8_t* red, uint8_t* green, uint8_t* blue);
  void (*join_rgb)(const uint8_t* red, const uint8_t* green, const uint8_t* blue, size_t count, uint8_t* to);
  void (*to_floats)(const uint8_t* from, size_t count, const float* scales, const float* offsets, float* to);
};

// The paths that this processor can run, the fastest last.
std::span<const Kernels* const> kernel_paths();

extern const Kernels kPortableKernels, kAvx2Kernels, kNeonKernels;

// The position of each coefficient in zigzag order. Indices beyond the block lead to its spare item.
inline constexpr std::array<uint8_t, 256> kZigzag = [] {
  std::array<uint8_t, 256> order{};
  order.fill(64);
  size_t next = 0;
  for (size_t diagonal = 0; diagonal < 15; ++diagonal)
    for (size_t step = 0; step <= diagonal; ++step) {
      const size_t row = diagonal % 2 ? step : diagonal - step, column = diagonal - row;
      if (row < 8 && column < 8) order[next++] = uint8_t(8 * row + column);
    }
  return order;
}();

}  // namespace bale::image
