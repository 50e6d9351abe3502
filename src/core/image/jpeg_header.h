// The segments of a JPEG file up to its scan.
//
// Only the usual kind is accepted: Huffman-coded in one sequential scan, with 8 bits, in grey or YCbCr. Everything
// else, and anything odd, is left to Pillow.
#pragma once

#include <array>
#include <optional>

#include "image/plane.h"

namespace bale::image {

struct Component {
  // Its blocks in one MCU.
  size_t blocks_down, blocks_across;
  // The bodies of its tables. The quantization table is in zigzag order.
  Bytes quantization, dc_table, ac_table;
};

struct JpegHeader {
  // As stored, before the orientation is applied.
  Size size{};
  size_t component_count = 0;
  std::array<Component, 3> components{};
  // In MCUs, or 0 if there are no restart markers.
  size_t restart_interval = 0;
  // The EXIF orientation, from 1 to 8.
  unsigned orientation = 1;
  // From the first entropy-coded byte to the end of the file.
  Bytes scan;
};

std::optional<JpegHeader> parse_jpeg_header(Bytes file);

}  // namespace bale::image
