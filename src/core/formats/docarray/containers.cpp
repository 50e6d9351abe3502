#include "formats/docarray/containers.h"

#include <algorithm>

#include "base/varint.h"

namespace bale::docarray {

std::vector<Extent> scan_stream(Bytes data, uint64_t max_count, uint64_t max_size) {
  std::vector<Extent> documents;
  for (size_t at = 0; documents.size() < max_count && data.size() - at >= 4; at = documents.back().end) {
    const uint64_t size = __builtin_bswap32(load<uint32_t>(&data[at]));
    if (size > max_size || size > data.size() - at - 4) break;
    documents.push_back({at + 4, at + 4 + size});
  }
  return documents;
}

ArrayScan scan_array(Bytes data, uint64_t max_size) {
  const uint8_t *const start = data.data(), *const end = start + data.size();
  ArrayScan scan;
  for (const uint8_t* at = start; at != end && *at == 0x0a; at += scan.size) {
    ++at;
    // A size of at most eight varint bytes cannot overflow an offset.
    const uint8_t* const last = at + std::min<ptrdiff_t>(end - at, 8);
    if (std::none_of(at, last, [](uint8_t byte) { return byte < 0x80; })) break;
    scan.size = read_varint(at, end);
    scan.end = uint64_t(at - start) + scan.size;
    if (scan.size > max_size || scan.size > uint64_t(end - at)) break;
    scan.documents.push_back({uint64_t(at - start), scan.end});
  }
  return scan;
}

}  // namespace bale::docarray
