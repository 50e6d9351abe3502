// Resizing with antialiasing, and writing the result in its final layout and type.
//
// The pixels are those of Pillow: a horizontal pass, rounded to bytes, and then a vertical one.
#pragma once

#include "image/kernels.h"

namespace bale::image {

enum class Resampling { Nearest, Bilinear, Bicubic, Lanczos };

// What all images of a batch become.
struct OutputFormat {
  Size size{};
  size_t channels = 0;
  bool channels_first = false;
  Resampling resampling = Resampling::Bilinear;
  // For float32, a value is (pixel - offset) * scale, with one of each for every channel.
  std::vector<float> offsets, scales;
  // For floats of 16 bits, 256 values for every channel.
  std::vector<uint16_t> table;

  size_t item_size() const { return !scales.empty() ? 4 : !table.empty() ? 2 : 1; }
  size_t image_size() const { return size.height * size.width * channels * item_size(); }
};

class Resizer {
 public:
  Resizer(const Kernels& kernels, OutputFormat format);

  // `from` has the format's number of channels, or one that stands for all. `to` is aligned for the format's type.
  void resize(const Planes& from, bool flips, uint8_t* to);

  const OutputFormat& format() const { return format_; }

 private:
  void build(Filter& filter, size_t inputs, double start, double length, size_t outputs, bool reverses);
  void write_row(const uint8_t* const* rows, size_t row, uint8_t* to);
  void convert(const uint8_t* from, size_t first, size_t count, uint8_t* to) const;

  const Kernels& kernels_;
  OutputFormat format_;
  // The offset and the scale of each value in one row of all channels, in the order of the layout.
  std::vector<float> offsets_, scales_;
  Filter across_, down_;
  std::vector<double> heights_;
  PlaneBuffer columns_, narrowed_[kMaxChannels], rows_, joined_;
};

}  // namespace bale::image
