#include "image/jpeg.h"

#include <algorithm>
#include <cmath>

namespace bale::image {
namespace {

constexpr uint8_t kFirstRestart = 0xd0, kEndOfImage = 0xd9;

size_t divided_up(size_t number, size_t divisor) { return (number + divisor - 1) / divisor; }

Size coverage_of(const Component& luma, const Component& component) {
  return {luma.blocks_down / component.blocks_down, luma.blocks_across / component.blocks_across};
}

}  // namespace

size_t JpegDecoder::chroma_deficit(const JpegHeader& header) {
  size_t deficit = 1;
  for (size_t index = 1; index < header.component_count; ++index) {
    const Size coverage = coverage_of(header.components[0], header.components[index]);
    if (coverage.width != 2 || coverage.height > 2) deficit = std::max({deficit, coverage.height, coverage.width});
  }
  return deficit;
}

// Reducing subsampled chroma less than the luma is better and cheaper than upsampling it afterwards.
void JpegDecoder::choose_scale(const Component& luma, const Component& component, unsigned reduction,
                               Samples& samples) {
  const Size coverage = coverage_of(luma, component);
  const bool reduces_less = reduction && coverage.width == 2 && coverage.height <= 2;
  samples.reduction = reduction - reduces_less;
  samples.coverage = reduces_less ? Size{1, 1} : coverage;
  samples.merges_rows = reduces_less && coverage.height == 1;
}

bool JpegDecoder::prepare_tables(const JpegHeader& header) {
  layout_.block_count = 0;
  for (size_t index = 0; index < header.component_count; ++index) {
    const Component& component = header.components[index];
    // The two chroma components nearly always share their tables, and then they share cache lines too.
    const bool is_shared = index == 2 && component.dc_table.data() == header.components[1].dc_table.data() &&
                           component.ac_table.data() == header.components[1].ac_table.data();
    const size_t slot = is_shared ? 1 : index;
    if (!dc_tables_[slot].define(component.dc_table, false) || !ac_tables_[slot].define(component.ac_table, true))
      return false;
    for (size_t block = 0; block < component.blocks_down * component.blocks_across; ++block)
      layout_.blocks[layout_.block_count++] = {&dc_tables_[slot], &ac_tables_[slot], index};
    for (size_t at = 0; at < 64; ++at) samples_[index].quantization[kZigzag[at]] = component.quantization[at];
  }
  return true;
}

// This goes through the whole scan whatever the crop, so a truncated file is always noticed.
bool JpegDecoder::unstuff(Bytes scan, size_t interval_count) {
  scan_.drop(scan_.size());
  uint8_t *const start = scan_.extend(scan.size() + kBitPadding), *to = start;
  interval_starts_.assign(1, 0);
  const uint8_t *from = scan.data(), *const end = from + scan.size();
  while (from != end) {
    const auto* const marker = static_cast<const uint8_t*>(std::memchr(from, 0xff, size_t(end - from)));
    if (!marker || end - marker < 2) return false;
    to = copy_bytes(to, {from, marker + 1});
    from = marker + 2;
    if (marker[1] == 0) continue;
    interval_starts_.push_back(size_t(--to - start));
    if (marker[1] == kEndOfImage) {
      std::fill_n(to, kBitPadding, 0);
      return interval_starts_.size() == interval_count + 1;
    }
    if (marker[1] != kFirstRestart + (interval_starts_.size() - 2) % 8) return false;
  }
  return false;
}

void JpegDecoder::start_interval(size_t index) {
  state_ = {};
  state_.reader.next = scan_.begin() + interval_starts_[index];
  state_.end = scan_.begin() + interval_starts_[index + 1];
  next_mcu_ = index * interval_size_;
}

// Decodes the MCUs before `end`, or skips them if there are no `coefficients`.
bool JpegDecoder::read_up_to(size_t end, int16_t* coefficients) {
  if (!coefficients && end / interval_size_ > next_mcu_ / interval_size_) start_interval(end / interval_size_);
  while (next_mcu_ < end) {
    const size_t interval = next_mcu_ / interval_size_;
    const size_t interval_end = std::min((interval + 1) * interval_size_, mcu_count_);
    const size_t count = std::min(end, interval_end) - next_mcu_;
    if (coefficients) {
      if (!kernels_.decode_mcus(layout_, state_, count, coefficients)) return false;
      coefficients += 64 * layout_.block_count * count;
    } else if (!kernels_.skip_mcus(layout_, state_, count)) {
      return false;
    }
    next_mcu_ += count;
    if (next_mcu_ < interval_end) break;
    if (state_.reader.bits_before(state_.end) >= 8) return false;
    if (next_mcu_ < mcu_count_) start_interval(interval + 1);
  }
  return true;
}

bool JpegDecoder::decode_mcus(const JpegHeader& header, Range rows, Range columns, size_t mcus_across) {
  const size_t mcu_step = 64 * layout_.block_count;
  coefficients_.resize(mcu_step * columns.size() + 1);
  start_interval(0);
  for (size_t row = rows.start; row < rows.end; ++row) {
    std::ranges::fill(coefficients_, 0);
    if (!read_up_to(row * mcus_across + columns.start, nullptr)) return false;
    if (!read_up_to(row * mcus_across + columns.end, coefficients_.data())) return false;
    const int16_t* block = coefficients_.data();
    for (size_t index = 0; index < header.component_count; ++index) {
      const Component& component = header.components[index];
      const Samples& samples = samples_[index];
      const size_t side = size_t{8} >> samples.reduction, top = (row - rows.start) * component.blocks_down * side;
      for (size_t down = 0; down < component.blocks_down; ++down)
        for (size_t across = 0; across < component.blocks_across; ++across, block += 64) {
          const Plane pixels{samples.plane.row(top + down * side) + across * side, samples.plane.stride};
          kernels_.inverse_dcts[samples.reduction](
              {block, columns.size(), mcu_step, samples.quantization, pixels, component.blocks_across * side});
        }
    }
  }
  return true;
}

// One row of a chroma component at the size of the luma, from `columns.start` on.
const uint8_t* JpegDecoder::upsampled_row(const Samples& samples, size_t row, Range columns, uint8_t* buffer) {
  const auto [down, across] = samples.coverage;
  const size_t near_row = (row << samples.merges_rows) / down, offset = columns.start - samples.columns.start * across;
  const uint8_t* const near = samples.plane.row(near_row - samples.rows.start);
  if (samples.merges_rows) {
    const uint8_t* const next = samples.plane.row(std::min(near_row + 1, samples.rows.end - 1) - samples.rows.start);
    for (size_t at = 0, count = columns.size(); at < count; ++at)
      buffer[at] = uint8_t((near[offset + at] + next[offset + at] + row % 2) / 2);
    return buffer;
  }
  if (down == 1 && across == 1) return near + offset;
  // Like libjpeg, interpolate only factors of two, and only if the component is wider than two samples.
  const bool interpolates = down <= 2 && (across == 1 || (across == 2 && samples.full_width > 2));
  if (!interpolates) {
    for (size_t at = 0; at < columns.size(); ++at) buffer[at] = near[(offset + at) / across];
    return buffer;
  }
  const bool is_lower = row % 2;
  const size_t neighbour =
      is_lower ? std::min(near_row + 1, samples.rows.end - 1) : std::max(near_row, samples.rows.start + 1) - 1;
  const uint8_t* const far = down == 1 ? near : samples.plane.row(neighbour - samples.rows.start);
  // The rounding alternates, so that it does not shift the colours.
  if (across == 1) {
    for (size_t at = 0; at < columns.size(); ++at)
      buffer[at] = uint8_t((3 * near[offset + at] + far[offset + at] + 1 + is_lower) >> 2);
    return buffer;
  }
  sums_.resize(samples.columns.size() + 2);
  kernels_.upsample(near, far, samples.columns.size(), down == 1 ? 4 : 8, down == 1 ? 8 : 7, sums_.data(), buffer);
  return buffer + offset;
}

void JpegDecoder::convert_to_rgb(Range rows, Range columns, Planes& result) {
  const Plane luma = result.channels[0], chroma = upsampled_.reserve({2, samples_[0].plane.stride});
  result.channel_count = 3;
  for (size_t channel = 0; channel < 3; ++channel) result.channels[channel] = colors_[channel].reserve(result.size);
  for (size_t row = 0; row < rows.size(); ++row)
    kernels_.to_rgb(luma.row(row), upsampled_row(samples_[1], rows.start + row, columns, chroma.row(0)),
                    upsampled_row(samples_[2], rows.start + row, columns, chroma.row(1)), columns.size(),
                    result.channels[0].row(row), result.channels[1].row(row), result.channels[2].row(row));
}

std::optional<Planes> JpegDecoder::decode(const JpegHeader& header, Box crop, unsigned reduction) {
  const Component& luma = header.components[0];
  const size_t factor = size_t{1} << reduction, side = 8 >> reduction;
  const size_t mcus_down = divided_up(header.size.height, 8 * luma.blocks_down);
  const size_t mcus_across = divided_up(header.size.width, 8 * luma.blocks_across);
  mcu_count_ = mcus_down * mcus_across;
  interval_size_ = header.restart_interval ? header.restart_interval : mcu_count_;
  // A block takes at least two bits, so a small file cannot make this allocate for a large image.
  if (!prepare_tables(header) || mcu_count_ * layout_.block_count > 4 * header.scan.size()) return {};
  if (!unstuff(header.scan, divided_up(mcu_count_, interval_size_))) return {};

  const Range rows{size_t(crop.top) / factor, divided_up(size_t(std::ceil(crop.top + crop.height)), factor)};
  const Range columns{size_t(crop.left) / factor, divided_up(size_t(std::ceil(crop.left + crop.width)), factor)};
  // Interpolating the chroma needs one more sample on each side.
  const auto mcus_for = [&](Range pixels, size_t blocks, size_t count) {
    const size_t margin = blocks > 1;
    return Range{(std::max(pixels.start, margin) - margin) / (blocks * side),
                 std::min(divided_up(pixels.end + margin, blocks * side), count)};
  };
  const Range mcu_rows = mcus_for(rows, luma.blocks_down, mcus_down);
  const Range mcu_columns = mcus_for(columns, luma.blocks_across, mcus_across);

  for (size_t index = 0; index < header.component_count; ++index) {
    const Component& component = header.components[index];
    Samples& samples = samples_[index];
    choose_scale(luma, component, reduction, samples);
    const Size coverage = samples.coverage;
    const size_t own_side = size_t{8} >> samples.reduction;
    const Size mcu{component.blocks_down * own_side, component.blocks_across * own_side};
    const size_t full_height = divided_up(header.size.height << samples.merges_rows, factor * coverage.height);
    samples.full_width = divided_up(header.size.width, factor * coverage.width);
    samples.rows = {mcu_rows.start * mcu.height, std::min(mcu_rows.end * mcu.height, full_height)};
    samples.columns = {mcu_columns.start * mcu.width, std::min(mcu_columns.end * mcu.width, samples.full_width)};
    samples.plane = samples.buffer.reserve({mcu_rows.size() * mcu.height, mcu_columns.size() * mcu.width});
  }
  if (!decode_mcus(header, mcu_rows, mcu_columns, mcus_across)) return {};

  const Samples& grey = samples_[0];
  const auto scale = double(factor);
  Planes result{
      {{grey.plane.row(rows.start - grey.rows.start) + (columns.start - grey.columns.start), grey.plane.stride}},
      1,
      {rows.size(), columns.size()},
      {crop.top / scale - double(rows.start), crop.left / scale - double(columns.start), crop.height / scale,
       crop.width / scale}};
  if (header.component_count == 3) convert_to_rgb(rows, columns, result);
  return result;
}

}  // namespace bale::image
