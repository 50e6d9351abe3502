// From a JPEG file or decoded pixels to one image of a batch: crop, orientation, resizing, flip and conversion.
#pragma once

#include "image/jpeg.h"
#include "image/resize.h"

namespace bale::image {

// The size of the image once this EXIF orientation is applied.
Size upright_size(Size stored, unsigned orientation);

// It reuses its buffers from one image to the next. Threads may not share it.
class ImagePipeline {
 public:
  ImagePipeline(const Kernels& kernels, OutputFormat format)
      : kernels_(kernels), decoder_(kernels), resizer_(kernels, std::move(format)) {}

  // `crop` is whole pixels within the image as `orientation` turns it, and the format has one or three channels.
  // Returns false if the file is damaged.
  bool write_jpeg(const JpegHeader& header, unsigned orientation, Box crop, bool flips, uint8_t* to);

  // `pixels` are rows of `size.width` pixels with `channels` bytes each: as many as the format has, or one.
  void write_pixels(const uint8_t* pixels, Size size, size_t channels, Box box, bool flips, uint8_t* to);

 private:
  Planes oriented(const Planes& stored, unsigned orientation);

  const Kernels& kernels_;
  JpegDecoder decoder_;
  Resizer resizer_;
  PlaneBuffer planes_[kMaxChannels];
};

}  // namespace bale::image
