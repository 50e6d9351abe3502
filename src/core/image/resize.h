// Antialiased bilinear scaling of 8-bit colour pictures. It gives the pixels of Pillow's horizontal pass
// followed by its vertical one, faster.
#pragma once

#include "base/bytes.h"

namespace bale {

struct Size {
  size_t height, width;
};

// `from` has four bytes to a pixel, of which the last is ignored, and rows `from_stride` bytes apart. `to` gets three.
void resize_rgb(const uint8_t* from, size_t from_stride, Size from_size, uint8_t* to, Size to_size);

}  // namespace bale
