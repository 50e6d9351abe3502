#include "image/jpeg_header.h"

#include <numeric>

namespace bale::image {
namespace {

enum Marker : uint8_t {
  kBaseline = 0xc0,
  kExtended = 0xc1,
  kHuffmanTables = 0xc4,
  kStartOfScan = 0xda,
  kQuantizationTables = 0xdb,
  kRestartInterval = 0xdd,
  kJfif = 0xe0,
  kExif = 0xe1,
  kAdobe = 0xee,
  kLastApplication = 0xef,
  kComment = 0xfe,
};

constexpr size_t kMaxSide = 65500, kMaxBlocksInMcu = 10;
constexpr uint32_t kOrientationTag = 0x0112, kShortType = 3;

size_t big_endian(Bytes bytes, size_t at) { return size_t(bytes[at]) << 8 | bytes[at + 1]; }

// The orientation in the first directory of a TIFF structure. 0 if there is none, and nothing if that is unclear.
std::optional<unsigned> exif_orientation(Bytes tiff) {
  const bool is_big = as_text(tiff).starts_with({"MM\0*", 4});
  if (tiff.size() < 8 || !(is_big || as_text(tiff).starts_with({"II*\0", 4}))) return {};
  const auto number = [&](size_t at, size_t size) {
    uint32_t value = 0;
    for (size_t index = 0; index < size; ++index) value = value << 8 | tiff[at + (is_big ? index : size - 1 - index)];
    return value;
  };
  const size_t directory = number(4, 4);
  if (directory + 2 > tiff.size()) return {};
  const size_t end = directory + 2 + size_t{12} * number(directory, 2);
  if (end > tiff.size()) return {};
  for (size_t entry = directory + 2; entry < end; entry += 12) {
    if (number(entry, 2) != kOrientationTag) continue;
    if (number(entry + 2, 2) != kShortType || number(entry + 4, 4) != 1) return {};
    const uint32_t value = number(entry + 8, 2);
    return value >= 1 && value <= 8 ? value : 1;
  }
  return 0;
}

class HeaderParser {
 public:
  std::optional<JpegHeader> parse(Bytes file) {
    if (file.size() < 2 || big_endian(file, 0) != 0xffd8) return {};
    for (size_t at = 2; at + 4 <= file.size() && file[at] == 0xff;) {
      const uint8_t marker = file[at + 1];
      const size_t size = big_endian(file, at + 2);
      if (size < 2 || size > file.size() - at - 2 || !read_segment(marker, file.subspan(at + 4, size - 2))) return {};
      at += 2 + size;
      if (marker == kStartOfScan) {
        header_.scan = file.subspan(at);
        return header_;
      }
    }
    return {};
  }

 private:
  bool read_segment(uint8_t marker, Bytes body) {
    const std::string_view text = as_text(body);
    switch (marker) {
      case kBaseline:
      case kExtended: return read_frame(body);
      case kHuffmanTables: return read_huffman_tables(body);
      case kQuantizationTables: return read_quantization_tables(body);
      case kStartOfScan: return read_scan(body);
      case kRestartInterval:
        if (body.size() == 2) header_.restart_interval = big_endian(body, 0);
        return body.size() == 2;
      case kJfif: has_jfif_ |= body.size() >= 14 && text.starts_with({"JFIF\0", 5}); return true;
      case kAdobe:
        if (body.size() >= 12 && text.starts_with("Adobe")) adobe_transform_ = body[11];
        return true;
      case kExif: return read_metadata(body);
      default: return (marker > kExif && marker <= kLastApplication) || marker == kComment;
    }
  }

  bool read_metadata(Bytes body) {
    const std::string_view text = as_text(body);
    if (!text.starts_with({"Exif\0\0", 6})) {
      has_xmp_orientation_ |= text.find("tiff:Orientation") != std::string_view::npos;
      return true;
    }
    if (!exif_orientation_) exif_orientation_ = exif_orientation(body.subspan(6));
    return exif_orientation_.has_value();
  }

  bool read_frame(Bytes body) {
    if (header_.component_count || body.size() < 6 || body[0] != 8) return false;
    const Size size = header_.size = {big_endian(body, 1), big_endian(body, 3)};
    const size_t count = header_.component_count = body[5];
    if ((count != 1 && count != 3) || body.size() != 6 + 3 * count) return false;
    if (!size.height || !size.width || size.height > kMaxSide || size.width > kMaxSide) return false;
    size_t blocks = 0;
    for (size_t index = 0; index < count; ++index) {
      const Bytes entry = body.subspan(6 + 3 * index, 3);
      const size_t across = entry[1] >> 4, down = entry[1] & 15;
      if (!across || !down || across > 4 || down > 4 || entry[2] > 3) return false;
      ids_[index] = entry[0];
      quantization_slots_[index] = entry[2];
      // A scan of one component has no interleaving, so its MCU is one block.
      Component& component = header_.components[index];
      component.blocks_across = count == 1 ? 1 : across;
      component.blocks_down = count == 1 ? 1 : down;
      const Component& luma = header_.components[0];
      if (luma.blocks_across % component.blocks_across || luma.blocks_down % component.blocks_down) return false;
      blocks += component.blocks_across * component.blocks_down;
    }
    return blocks <= kMaxBlocksInMcu;
  }

  bool read_huffman_tables(Bytes body) {
    while (body.size() >= 17) {
      const size_t count = std::accumulate(&body[1], &body[1] + 16, size_t{0});
      if (body[0] & 0xec || count > 256 || body.size() < 17 + count) return false;
      huffman_tables_[body[0] >> 4][body[0] & 3] = body.subspan(1, 16 + count);
      body = body.subspan(17 + count);
    }
    return body.empty();
  }

  bool read_quantization_tables(Bytes body) {
    // The high half of the first byte is set for tables of 16 bits.
    for (; body.size() >= 65 && body[0] < 4; body = body.subspan(65))
      quantization_tables_[body[0]] = body.subspan(1, 64);
    return body.empty();
  }

  bool read_scan(Bytes body) {
    const size_t count = header_.component_count;
    if (!count || body.size() != 4 + 2 * count || body[0] != count) return false;
    for (size_t index = 0; index < count; ++index) {
      const uint8_t slots = body[2 + 2 * index];
      if (body[1 + 2 * index] != ids_[index] || slots & 0xcc) return false;
      Component& component = header_.components[index];
      component.quantization = quantization_tables_[quantization_slots_[index]];
      component.dc_table = huffman_tables_[0][slots >> 4];
      component.ac_table = huffman_tables_[1][slots & 3];
      if (component.quantization.empty() || component.dc_table.empty() || component.ac_table.empty()) return false;
    }
    const Bytes selection = body.last(3);
    const unsigned orientation = exif_orientation_.value_or(0);
    header_.orientation = orientation ? orientation : 1;
    if (!orientation && has_xmp_orientation_) return false;
    return selection[0] == 0 && selection[1] == 63 && selection[2] == 0 && (count == 1 || is_ycbcr());
  }

  // The file does not state its colour space. These are the rules by which decoders guess it.
  bool is_ycbcr() const {
    if (ids_[0] == ids_[1] || ids_[0] == ids_[2] || ids_[1] == ids_[2]) return false;
    if (has_jfif_) return true;
    return adobe_transform_ ? *adobe_transform_ == 1 : ids_ != std::array<uint8_t, 3>{'R', 'G', 'B'};
  }

  JpegHeader header_;
  std::array<uint8_t, 3> ids_{}, quantization_slots_{};
  Bytes quantization_tables_[4], huffman_tables_[2][4];
  bool has_jfif_ = false, has_xmp_orientation_ = false;
  std::optional<uint8_t> adobe_transform_;
  std::optional<unsigned> exif_orientation_;
};

}  // namespace

std::optional<JpegHeader> parse_jpeg_header(Bytes file) { return HeaderParser().parse(file); }

}  // namespace bale::image
