#include "image/pipeline.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace bale::image {
namespace {

// An EXIF orientation as steps from the stored image: mirror its rows or its columns, and then swap the axes.
struct Turn {
  bool mirrors_rows, mirrors_columns, swaps_axes;

  explicit Turn(unsigned orientation)
      : mirrors_rows(orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7),
        mirrors_columns(orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8),
        swaps_axes(orientation >= 5) {}

  Box swapped(Box box) const { return swaps_axes ? Box{box.left, box.top, box.width, box.height} : box; }

  Box mirrored(Box box, Size stored) const {
    if (mirrors_rows) box.top = double(stored.height) - box.top - box.height;
    if (mirrors_columns) box.left = double(stored.width) - box.left - box.width;
    return box;
  }
};

// How much detail the image has, judged by the bits that it takes at its quality. Busy photographs get about 1.2, and
// heavy noise about 3. The exponent makes this nearly independent of the quality.
double detail_of(const JpegHeader& header) {
  constexpr double kStepAtQuality50 = 57.6, kFinestStep = 4, kCoarsestStep = 130;
  const Bytes steps = header.components[0].quantization;
  const double step = std::accumulate(steps.begin(), steps.end(), 0.0) / double(steps.size());
  // The edges of the blocks in a very coarse file are detail that takes no bits.
  if (step > kCoarsestStep) return INFINITY;
  const double bits_per_pixel = 8.0 * double(header.scan.size()) / double(header.size.height * header.size.width);
  return bits_per_pixel * std::pow(std::max(step, kFinestStep) / kStepAtQuality50, 0.55);
}

// How often the decoder halves the image. That drops the finer frequencies, of which the resizing would have kept a
// little. These margins above the target's size keep the mean difference from a full decode under 1.5 of 255.
unsigned reduction_for(const JpegHeader& header, Box crop, const OutputFormat& format) {
  constexpr double kMinRatios[] = {3.2, 6.4, 20};
  double ratio = std::min(crop.height / double(format.size.height), crop.width / double(format.size.width));
  if (format.resampling == Resampling::Nearest || ratio < kMinRatios[0]) return 0;
  const double detail = detail_of(header);
  if (detail > 1.6) return 0;
  ratio /= std::pow(std::max(detail / 1.1, 1.0), 1.5);
  if (format.resampling != Resampling::Bilinear) ratio /= 1.25;
  ratio /= double(JpegDecoder::chroma_deficit(header));
  return unsigned(std::ranges::count_if(kMinRatios, [&](double least) { return ratio >= least; }));
}

// Pillow's grey, which is the luma of ITU-R BT.601.
void to_grey_in_place(Planes& planes) {
  for (size_t row = 0; row < planes.size.height; ++row) {
    uint8_t* const red = planes.channels[0].row(row);
    const uint8_t *const green = planes.channels[1].row(row), *const blue = planes.channels[2].row(row);
    for (size_t at = 0, width = planes.size.width; at < width; ++at)
      red[at] = uint8_t((19595 * red[at] + 38470 * green[at] + 7471 * blue[at] + 0x8000) >> 16);
  }
  planes.channel_count = 1;
}

}  // namespace

Size upright_size(Size stored, unsigned orientation) {
  return Turn(orientation).swaps_axes ? Size{stored.width, stored.height} : stored;
}

Planes ImagePipeline::oriented(const Planes& stored, unsigned orientation) {
  const Turn turn(orientation);
  Planes result{{},
                stored.channel_count,
                upright_size(stored.size, orientation),
                turn.swapped(turn.mirrored(stored.box, stored.size))};
  for (size_t channel = 0; channel < stored.channel_count; ++channel) {
    const Plane from = stored.channels[channel], to = result.channels[channel] = planes_[channel].reserve(result.size);
    const uint8_t* const corner =
        from.row(turn.mirrors_rows ? stored.size.height - 1 : 0) + (turn.mirrors_columns ? stored.size.width - 1 : 0);
    ptrdiff_t down = turn.mirrors_rows ? -ptrdiff_t(from.stride) : ptrdiff_t(from.stride);
    ptrdiff_t across = turn.mirrors_columns ? -1 : 1;
    if (turn.swaps_axes) std::swap(down, across);
    for (size_t row = 0; row < result.size.height; ++row) {
      uint8_t* const line = to.row(row);
      for (size_t at = 0, width = result.size.width; at < width; ++at)
        line[at] = corner[ptrdiff_t(row) * down + ptrdiff_t(at) * across];
    }
  }
  return result;
}

bool ImagePipeline::write_jpeg(const JpegHeader& header, unsigned orientation, Box crop, bool flips, uint8_t* to) {
  const Turn turn(orientation);
  const OutputFormat& format = resizer_.format();
  std::optional<Planes> planes =
      decoder_.decode(header, turn.mirrored(turn.swapped(crop), header.size), reduction_for(header, crop, format));
  if (!planes) return false;
  if (planes->channel_count > format.channels) to_grey_in_place(*planes);
  resizer_.resize(orientation == 1 ? *planes : oriented(*planes, orientation), flips, to);
  return true;
}

void ImagePipeline::write_pixels(const uint8_t* pixels, Size size, size_t channels, Box box, bool flips, uint8_t* to) {
  const auto top = size_t(box.top), left = size_t(box.left);
  const size_t bottom = std::min(size_t(std::ceil(box.top + box.height)), size.height);
  const size_t right = std::min(size_t(std::ceil(box.left + box.width)), size.width);
  Planes planes{{},
                channels,
                {bottom - top, right - left},
                {box.top - double(top), box.left - double(left), box.height, box.width}};
  const Plane* const split = planes.channels;
  for (size_t channel = 0; channel < channels; ++channel)
    planes.channels[channel] = planes_[channel].reserve(planes.size);
  for (size_t row = 0, width = planes.size.width; row < planes.size.height; ++row) {
    const uint8_t* const line = pixels + ((top + row) * size.width + left) * channels;
    if (channels == 1) {
      std::copy_n(line, width, split[0].row(row));
    } else if (channels == 3) {
      kernels_.split_rgb(line, width, split[0].row(row), split[1].row(row), split[2].row(row));
    } else {
      for (size_t at = 0; at < width * channels; ++at) split[at % channels].row(row)[at / channels] = line[at];
    }
  }
  resizer_.resize(planes, flips, to);
}

}  // namespace bale::image
