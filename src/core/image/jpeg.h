// A baseline JPEG decoder that does only the work that a crop needs.
//
// It stops after the crop's last row of MCUs, passes over the MCUs above and beside the crop without storing anything,
// and jumps over restart intervals that the crop does not touch. At full scale its pixels equal libjpeg-turbo's.
#pragma once

#include "image/jpeg_header.h"
#include "image/kernels.h"

namespace bale::image {

// It keeps its tables and buffers from one image to the next. Threads may not share it.
class JpegDecoder {
 public:
  explicit JpegDecoder(const Kernels& kernels) : kernels_(kernels) {}

  // Decodes `crop`, which lies within the image, at 1 / 2^`reduction` of its size. The reduction is at
  // most 3. The result is grey or RGB, and is valid until the next call. It is empty if the file is damaged.
  std::optional<Planes> decode(const JpegHeader& header, Box crop, unsigned reduction);

  // How much coarser than the luma the chroma still is after one reduction. It is 1 for the usual layouts.
  static size_t chroma_deficit(const JpegHeader& header);

 private:
  // A half-open range of pixels, samples or MCUs along one axis.
  struct Range {
    size_t start, end;
    size_t size() const { return end - start; }
  };

  // The decoded part of one component.
  struct Samples {
    PlaneBuffer buffer;
    Plane plane;
    alignas(32) int32_t quantization[64];
    // A block has 8 >> `reduction` samples on a side.
    unsigned reduction;
    // How many pixels one sample covers.
    Size coverage;
    // Whether two rows of samples make one row of pixels.
    bool merges_rows;
    // The samples that are in `plane` and within the image, and the width of the whole component.
    Range rows, columns;
    size_t full_width;
  };

  static void choose_scale(const Component& luma, const Component& component, unsigned reduction, Samples& samples);
  bool prepare_tables(const JpegHeader& header);
  bool unstuff(Bytes scan, size_t interval_count);
  void start_interval(size_t index);
  bool read_up_to(size_t end, int16_t* coefficients);
  bool decode_mcus(const JpegHeader& header, Range rows, Range columns, size_t mcus_across);
  const uint8_t* upsampled_row(const Samples& samples, size_t row, Range columns, uint8_t* buffer);
  void convert_to_rgb(Range rows, Range columns, Planes& result);

  const Kernels& kernels_;
  HuffmanTable dc_tables_[3], ac_tables_[3];
  McuLayout layout_;
  // The entropy-coded bytes without stuffing and markers, and where each restart interval starts.
  Vector<uint8_t> scan_;
  std::vector<size_t> interval_starts_;
  ScanState state_;
  size_t interval_size_ = 0, mcu_count_ = 0, next_mcu_ = 0;
  std::vector<int16_t> coefficients_, sums_;
  Samples samples_[3];
  PlaneBuffer colors_[3], upsampled_;
};

}  // namespace bale::image
