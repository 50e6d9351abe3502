#include "image/resize.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace bale::image {
namespace {

double radius_of(Resampling resampling) {
  return resampling == Resampling::Lanczos ? 3 : resampling == Resampling::Bicubic ? 2 : 1;
}

double sinc(double x) { return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi); }

// The height of the kernel at a distance from its centre. The cubic one is that of Keys, with a = -0.5.
double height_at(double distance, Resampling resampling) {
  const double x = std::abs(distance);
  if (resampling == Resampling::Bilinear) return std::max(0.0, 1 - x);
  if (resampling == Resampling::Lanczos) return x < 3 ? sinc(x) * sinc(x / 3) : 0;
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

}  // namespace

Resizer::Resizer(const Kernels& kernels, OutputFormat format) : kernels_(kernels), format_(std::move(format)) {
  const size_t width = format_.size.width;
  for (size_t at = 0; !format_.scales.empty() && at < width * format_.channels; ++at) {
    const size_t channel = format_.channels_first ? at / width : at % format_.channels;
    offsets_.push_back(format_.offsets[channel]);
    scales_.push_back(format_.scales[channel]);
  }
}

void Resizer::build(Filter& filter, size_t inputs, double start, double length, size_t outputs, bool reverses) {
  const Resampling resampling = format_.resampling;
  const double step = length / double(outputs), widening = std::max(step, 1.0),
               radius = radius_of(resampling) * widening;
  const size_t span = resampling == Resampling::Nearest ? 1 : std::min(inputs, size_t(std::ceil(2 * radius)));
  const size_t padded = (outputs + 7) / 8 * 8;
  filter.span = span;
  filter.output_count = outputs;
  filter.firsts.assign(padded, 0);
  filter.weights.assign(padded * span, 0);
  heights_.resize(span);
  // Pillow finds the nearest pixels by repeated addition, which decides the ties.
  double nearest = start + step / 2;
  for (size_t output = 0; output < outputs; ++output) {
    const size_t place = reverses ? outputs - 1 - output : output;
    if (resampling == Resampling::Nearest) {
      filter.firsts[place] = uint32_t(std::min(size_t(nearest), inputs - 1));
      filter.weights[place] = 1 << Filter::kFractionBits;
      nearest += step;
      continue;
    }
    const double centre = start + (double(output) + 0.5) * step;
    const size_t first = std::min(size_t(std::max(centre - radius + 0.5, 0.0)), inputs - span);
    filter.firsts[place] = uint32_t(first);
    double total = 0;
    for (size_t tap = 0; tap < span; ++tap)
      total += heights_[tap] = height_at((double(first + tap) - centre + 0.5) * (1 / widening), resampling);
    for (size_t tap = 0; tap < span; ++tap) {
      const double weight = heights_[tap] / total * (1 << Filter::kFractionBits);
      filter.weights[place * span + tap] = int32_t(weight + std::copysign(0.5, weight));
    }
  }
}

// `first` is the index of the first value within a row of all channels.
void Resizer::convert(const uint8_t* from, size_t first, size_t count, uint8_t* to) const {
  if (!format_.scales.empty()) {
    kernels_.to_floats(from, count, &scales_[first], &offsets_[first], reinterpret_cast<float*>(to));
  } else if (format_.table.empty()) {
    std::copy_n(from, count, to);
  } else {
    const size_t period = format_.channels_first ? 1 : format_.channels;
    for (size_t phase = 0; phase < period; ++phase) {
      const uint16_t* const table = &format_.table[256 * (first / format_.size.width + phase)];
      for (size_t at = phase; at < count; at += period) store(to + 2 * at, table[from[at]]);
    }
  }
}

void Resizer::write_row(const uint8_t* const* rows, size_t row, uint8_t* to) {
  const auto [height, width] = format_.size;
  const size_t channels = format_.channels, item_size = format_.item_size();
  if (format_.channels_first || channels == 1) {
    for (size_t channel = 0; channel < channels; ++channel)
      convert(rows[channel], channel * width, width, to + (channel * height + row) * width * item_size);
    return;
  }
  to += row * width * channels * item_size;
  uint8_t* const joined = item_size == 1 ? to : joined_.reserve({1, width * channels}).data;
  if (channels == 3) {
    kernels_.join_rgb(rows[0], rows[1], rows[2], width, joined);
  } else {
    for (size_t channel = 0; channel < channels; ++channel)
      for (size_t at = 0; at < width; ++at) joined[at * channels + channel] = rows[channel][at];
  }
  if (joined != to) convert(joined, 0, width * channels, to);
}

void Resizer::resize(const Planes& from, bool flips, uint8_t* to) {
  const auto [height, width] = format_.size;
  const Box& box = from.box;
  Planes narrowed = from;
  if (flips || from.size.width != width || box.width != double(width)) {
    build(across_, from.size.width, box.left, box.width, width, flips);
    uint8_t* const columns = columns_.reserve({0, from.size.width + 8}).data;
    for (size_t channel = 0; channel < from.channel_count; ++channel) {
      narrowed.channels[channel] = narrowed_[channel].reserve({from.size.height, width});
      kernels_.resize_across(from.channels[channel], from.size, across_, columns, narrowed.channels[channel]);
    }
  }
  const bool keeps_rows = from.size.height == height && box.height == double(height);
  if (!keeps_rows) build(down_, from.size.height, box.top, box.height, height, false);
  const Plane blended = rows_.reserve({kMaxChannels, width});
  for (size_t row = 0; row < height; ++row) {
    const uint8_t* rows[kMaxChannels] = {};
    for (size_t channel = 0; channel < from.channel_count; ++channel) {
      if (!keeps_rows) kernels_.resize_down(narrowed.channels[channel], width, down_, row, blended.row(channel));
      rows[channel] = keeps_rows ? narrowed.channels[channel].row(row) : blended.row(channel);
    }
    std::fill(rows + from.channel_count, rows + format_.channels, rows[0]);
    write_row(rows, row, to);
  }
}

}  // namespace bale::image
