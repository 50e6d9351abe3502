// The vocabulary of image decoding: sizes, boxes, and planes of 8-bit samples.
#pragma once

#include "base/memory.h"

namespace bale::image {

struct Size {
  size_t height, width;
};

// A rectangle of pixels. After scaling in the DCT, its edges may lie inside a pixel.
struct Box {
  double top, left, height, width;
};

// One channel. The kernels work on tiles of 8 x 8, so 8 more rows and 8 more bytes after each row must be readable.
struct Plane {
  uint8_t* data = nullptr;
  size_t stride = 0;

  uint8_t* row(size_t index) const { return data + index * stride; }
};

constexpr size_t kMaxChannels = 4;

// The channels of an image, and the part of them that is wanted. No whole row or column lies outside `box`.
struct Planes {
  Plane channels[kMaxChannels];
  size_t channel_count = 0;
  Size size{};
  Box box{};
};

// Memory for one plane, which is reused from image to image.
class PlaneBuffer {
 public:
  Plane reserve(Size size) {
    const size_t stride = (size.width + 15) / 16 * 16 + 16, needed = (size.height + 9) * stride;
    if (needed > bytes_.size()) {
      bytes_ = {};
      bytes_.extend(needed);
    }
    return {bytes_.begin(), stride};
  }

 private:
  Vector<uint8_t> bytes_;
};

}  // namespace bale::image
