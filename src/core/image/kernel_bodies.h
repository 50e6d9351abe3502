// The bodies of the functions in kernels.h. A path includes this inside a namespace, after defining:
//
//   Lanes                   eight 32-bit integers with wrapping +, - and *, and an arithmetic `shift_right`
//   splat, load_*           one number in all lanes; eight bytes, int16s or int32s
//   store_bytes             eight lanes, clamped to bytes
//   transpose               8 x 8 lanes in place
//   store_transposed_bytes  8 x 8 lanes, transposed and clamped to bytes
//   transpose_bytes         8 x 8 bytes of a plane into 64 contiguous ones
//
// The other loops are plain, and the compiler vectorizes them. The arithmetic at full scale is that of libjpeg's
// default decoder, and the resizing is Pillow's, so that the pixels are equal.

// Reads the next one or two AC symbols, and moves `index` to the last coefficient among them.
template <bool kStores, bool kRefills>
[[gnu::always_inline]] inline void read_step(const HuffmanTable& table, BitReader& reader, size_t& index,
                                             int16_t* block) {
  // A whole window of bits is left, so the lookup need not wait for the refill.
  const AcStep& step = table.steps()[reader.bits >> (64 - kWindowBits)];
  if constexpr (kRefills) reader.refill();
  if (index + step.guard >= 63) [[unlikely]] {
    reader.refill();
    const Symbol symbol = table.symbol(reader.bits);
    const unsigned size = symbol.value & 15;
    index = symbol.length ? index + advance_of(symbol.value) : 64;
    if constexpr (kStores) block[kZigzag[index]] = int16_t(reader.value(symbol.length, 63 - size));
    reader.drop(symbol.length + size);
    reader.refill();
    return;
  }
  if constexpr (kStores) {
    block[kZigzag[index + step.first_advance]] = int16_t(reader.value(step.first_offset, step.first_shift));
    block[kZigzag[index + step.total_advance]] = int16_t(reader.value(step.second_offset, step.second_shift));
  }
  index += step.total_advance;
  reader.drop(step.bit_count);
}

// Reads one block. The caller has just refilled the reader.
template <bool kStores>
[[gnu::always_inline]] inline bool read_block(const McuLayout::Block& tables, BitReader& reader, uint32_t& prediction,
                                              int16_t* block) {
  const Symbol dc = tables.dc->symbol(reader.bits);
  if (!dc.length) return false;
  prediction += uint32_t(reader.value(dc.length, 63u - dc.value));
  reader.drop(dc.length + dc.value);
  if constexpr (kStores) block[0] = int16_t(prediction);
  const HuffmanTable& ac = *tables.ac;
  size_t index = 0;
  do {
    read_step<kStores, true>(ac, reader, index, block);
    if (index >= 63) break;
    read_step<kStores, false>(ac, reader, index, block);
  } while (index < 63);
  return index == 63 || index >= kEndOfBlock;
}

template <bool kStores>
[[gnu::always_inline]] inline bool read_mcus(const McuLayout& layout, ScanState& state, size_t count, int16_t* block) {
  BitReader reader = state.reader;
  for (; count; --count) {
    for (size_t at = 0; at < layout.block_count; ++at) {
      const McuLayout::Block& tables = layout.blocks[at];
      reader.refill();
      if (!read_block<kStores>(tables, reader, state.predictions[tables.component], block)) return false;
      if constexpr (kStores) block += 64;
    }
    if (reader.bits_before(state.end) < 0) return false;
  }
  state.reader = reader;
  return true;
}

inline bool decode_mcus(const McuLayout& layout, ScanState& state, size_t count, int16_t* coefficients) {
  return read_mcus<true>(layout, state, count, coefficients);
}

inline bool skip_mcus(const McuLayout& layout, ScanState& state, size_t count) {
  return read_mcus<false>(layout, state, count, nullptr);
}

// The transform of Loeffler, Ligtenberg and Moschytz, with constants of 13 fractional bits.
template <int kShift>
[[gnu::always_inline]] inline void transform8(Lanes* v, int32_t offset) {
  const Lanes rotated = (v[2] + v[6]) * splat(4433), rounding = splat((1 << (kShift - 1)) + offset);
  const Lanes outer = rotated + v[2] * splat(6270), inner = rotated - v[6] * splat(15137);
  const Lanes sum = (v[0] + v[4]) * splat(8192) + rounding, difference = (v[0] - v[4]) * splat(8192) + rounding;
  const Lanes even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};

  const Lanes common = (v[7] + v[3] + v[5] + v[1]) * splat(9633);
  const Lanes a = (v[7] + v[1]) * splat(-7373), b = (v[5] + v[3]) * splat(-20995);
  const Lanes c = (v[7] + v[3]) * splat(-16069) + common, d = (v[5] + v[1]) * splat(-3196) + common;
  const Lanes odd[4] = {v[1] * splat(12299) + a + d, v[3] * splat(25172) + b + c, v[5] * splat(16819) + b + d,
                        v[7] * splat(2446) + a + c};
  for (size_t at = 0; at < 4; ++at) {
    v[at] = shift_right<kShift>(even[at] + odd[at]);
    v[7 - at] = shift_right<kShift>(even[at] - odd[at]);
  }
}

[[gnu::always_inline]] inline Lanes dequantized(const BlockRow& row, size_t block, size_t line) {
  return load_int16s(row.coefficients + block * row.coefficient_step + 8 * line) *
         load_int32s(row.quantization + 8 * line);
}

inline void inverse_dct8(const BlockRow& row) {
  for (size_t block = 0; block < row.count; ++block) {
    Lanes v[8];
    for (size_t line = 0; line < 8; ++line) v[line] = dequantized(row, block, line);
    transform8<11>(v, 0);
    transpose(v);
    transform8<18>(v, 128 << 18);
    store_transposed_bytes(v, row.pixels.data + block * row.pixel_step, row.pixels.stride);
  }
}

// The transform of the four lowest frequencies, which samples the block at the centres of pairs of pixels.
template <int kShift>
[[gnu::always_inline]] inline void transform4(Lanes* v, int32_t offset) {
  const Lanes rounding = splat((1 << (kShift - 1)) + offset), rotated = (v[1] + v[3]) * splat(4433);
  const Lanes sum = (v[0] + v[2]) * splat(8192) + rounding, difference = (v[0] - v[2]) * splat(8192) + rounding;
  const Lanes outer = rotated + v[1] * splat(6270), inner = rotated - v[3] * splat(15137);
  v[0] = shift_right<kShift>(sum + outer);
  v[1] = shift_right<kShift>(difference + inner);
  v[2] = shift_right<kShift>(difference - inner);
  v[3] = shift_right<kShift>(sum - outer);
}

// Two blocks share the vectors of the second pass.
inline void inverse_dct4(const BlockRow& row) {
  for (size_t block = 0; block < row.count; block += 2) {
    const size_t pair[2] = {block, std::min(block + 1, row.count - 1)};
    Lanes v[8];
    for (size_t half = 0; half < 2; ++half) {
      for (size_t line = 0; line < 4; ++line) v[4 * half + line] = dequantized(row, pair[half], line);
      transform4<11>(v + 4 * half, 0);
    }
    transpose(v);
    transform4<18>(v, 128 << 18);
    for (size_t line = 4; line < 8; ++line) v[line] = v[0];
    uint8_t tile[64];
    store_transposed_bytes(v, tile, 8);
    for (size_t line = 0; line < 8; ++line)
      std::memcpy(row.pixels.row(line % 4) + pair[line / 4] * row.pixel_step, tile + 8 * line, 4);
  }
}

[[gnu::always_inline]] inline uint8_t clamped(int32_t value) { return uint8_t(std::min(std::max(value, 0), 255)); }

inline void inverse_dct2(const BlockRow& row) {
  const int32_t* const steps = row.quantization;
  for (size_t block = 0; block < row.count; ++block) {
    const int16_t* const from = row.coefficients + block * row.coefficient_step;
    const int32_t mean = from[0] * steps[0] + 4 + (128 << 3), across = from[1] * steps[1];
    const int32_t down = from[8] * steps[8], diagonal = from[9] * steps[9];
    uint8_t *const upper = row.pixels.data + block * row.pixel_step, *const lower = upper + row.pixels.stride;
    upper[0] = clamped((mean + down + across + diagonal) >> 3);
    upper[1] = clamped((mean + down - across - diagonal) >> 3);
    lower[0] = clamped((mean - down + across - diagonal) >> 3);
    lower[1] = clamped((mean - down - across + diagonal) >> 3);
  }
}

inline void inverse_dct1(const BlockRow& row) {
  for (size_t block = 0; block < row.count; ++block)
    row.pixels.data[block * row.pixel_step] =
        clamped((row.coefficients[block * row.coefficient_step] * row.quantization[0] + 4 + (128 << 3)) >> 3);
}

inline void upsample(const uint8_t* __restrict near, const uint8_t* __restrict far, size_t count, int even_bias,
                     int odd_bias, int16_t* __restrict sums, uint8_t* __restrict to) {
  for (size_t at = 0; at < count; ++at) sums[at + 1] = int16_t(3 * near[at] + far[at]);
  sums[0] = sums[1];
  sums[count + 1] = sums[count];
  for (size_t at = 0; at < count; ++at) {
    const auto even = uint16_t(uint16_t(3 * sums[at + 1] + sums[at] + even_bias) >> 4);
    const auto odd = uint16_t(uint16_t(3 * sums[at + 1] + sums[at + 2] + odd_bias) >> 4);
    store(to + 2 * at, uint16_t(even | odd << 8));
  }
}

// JFIF's conversion, with 16 fractional bits.
inline void to_rgb(const uint8_t* y, const uint8_t* cb, const uint8_t* cr, size_t count, uint8_t* red, uint8_t* green,
                   uint8_t* blue) {
  const Lanes centre = splat(128), half = splat(1 << 15);
  for (size_t at = 0; at < count; at += 8) {
    const Lanes luma = load_bytes(y + at), u = load_bytes(cb + at) - centre, v = load_bytes(cr + at) - centre;
    store_bytes(luma + shift_right<16>(v * splat(91881) + half), red + at);
    store_bytes(luma + shift_right<16>(u * splat(-22554) + v * splat(-46802) + half), green + at);
    store_bytes(luma + shift_right<16>(u * splat(116130) + half), blue + at);
  }
}

// Eight rows are transposed, so that each lane filters one of them.
inline void resize_across(Plane from, Size size, const Filter& filter, uint8_t* columns, Plane to) {
  const size_t span = filter.span;
  for (size_t row = 0; row < size.height; row += 8) {
    for (size_t column = 0; column < size.width; column += 8)
      transpose_bytes(from.row(row) + column, from.stride, columns + 8 * column);
    for (size_t output = 0; output < filter.output_count; output += 8) {
      Lanes sums[8];
      const uint8_t* inputs[8];
      for (size_t at = 0; at < 8; ++at) {
        sums[at] = splat(1 << (Filter::kFractionBits - 1));
        inputs[at] = columns + size_t{8} * filter.firsts[output + at];
      }
      const int32_t* const weights = &filter.weights[output * span];
      for (size_t tap = 0; tap < span; ++tap)
        for (size_t at = 0; at < 8; ++at)
          sums[at] = sums[at] + load_bytes(inputs[at] + 8 * tap) * splat(weights[at * span + tap]);
      for (Lanes& sum : sums) sum = shift_right<Filter::kFractionBits>(sum);
      store_transposed_bytes(sums, to.row(row) + output, to.stride);
    }
  }
}

template <size_t kVectors>
[[gnu::always_inline]] inline void blend_rows(const uint8_t* from, size_t stride, const int32_t* weights, size_t span,
                                              uint8_t* to) {
  Lanes sums[kVectors];
  for (Lanes& sum : sums) sum = splat(1 << (Filter::kFractionBits - 1));
  for (size_t tap = 0; tap < span; ++tap, from += stride)
    for (size_t at = 0; at < kVectors; ++at) sums[at] = sums[at] + load_bytes(from + 8 * at) * splat(weights[tap]);
  for (size_t at = 0; at < kVectors; ++at) store_bytes(shift_right<Filter::kFractionBits>(sums[at]), to + 8 * at);
}

inline void resize_down(Plane from, size_t width, const Filter& filter, size_t output, uint8_t* to) {
  const uint8_t* const first = from.row(filter.firsts[output]);
  const size_t span = filter.span;
  const int32_t* const weights = &filter.weights[output * span];
  size_t at = 0;
  for (; at + 32 <= width; at += 32) blend_rows<4>(first + at, from.stride, weights, span, to + at);
  for (; at < width; at += 8) blend_rows<1>(first + at, from.stride, weights, span, to + at);
}

inline void split_rgb(const uint8_t* __restrict from, size_t count, uint8_t* __restrict red, uint8_t* __restrict green,
                      uint8_t* __restrict blue) {
  for (size_t at = 0; at < count; ++at) {
    red[at] = from[3 * at];
    green[at] = from[3 * at + 1];
    blue[at] = from[3 * at + 2];
  }
}

inline void join_rgb(const uint8_t* red, const uint8_t* green, const uint8_t* blue, size_t count,
                     uint8_t* __restrict to) {
  for (size_t at = 0; at < count; ++at) {
    to[3 * at] = red[at];
    to[3 * at + 1] = green[at];
    to[3 * at + 2] = blue[at];
  }
}

// Subtracting first leaves nothing to fuse, so processors with and without FMA agree.
inline void to_floats(const uint8_t* from, size_t count, const float* scales, const float* offsets,
                      float* __restrict to) {
  for (size_t at = 0; at < count; ++at) to[at] = (float(from[at]) - offsets[at]) * scales[at];
}

constexpr Kernels kernels_named(const char* name) {
  return {name,      decode_mcus, skip_mcus,     {inverse_dct8, inverse_dct4, inverse_dct2, inverse_dct1},
          upsample,  to_rgb,      resize_across, resize_down,
          split_rgb, join_rgb,    to_floats};
}
