#include "formats/arrayrecord/chunks.h"

#include <algorithm>

#include "base/highway_hash.h"
#include "base/varint.h"

namespace bale::riegeli {
namespace {

constexpr uint64_t kUsableSize = kBlockSize - kBlockHeaderSize;
// No file is this large, and sums of such sizes cannot overflow.
constexpr uint64_t kImpossibleSize = uint64_t{1} << 55;
// The text "Riegeli/records\n", twice.
constexpr HighwayWords kKey = {0x2f696c6567656952, 0x0a7364726f636572, 0x2f696c6567656952, 0x0a7364726f636572};

// Where `size` bytes end that are written from `start` on.
uint64_t end_of_bytes(uint64_t start, uint64_t size) {
  return start + size + kBlockHeaderSize * ((size + (start + kUsableSize - 1) % kBlockSize) / kUsableSize);
}

// Walks over `size` bytes from `start` on, and the block headers among them. Both get places in the file.
template <class OnBytes, class OnBlockHeader>
void walk(uint64_t start, uint64_t size, OnBytes on_bytes, OnBlockHeader on_block_header) {
  for (uint64_t at = start; size;) {
    if (at % kBlockSize == 0) {
      on_block_header(at);
      at += kBlockHeaderSize;
    }
    const uint64_t piece = std::min(size, kBlockSize - at % kBlockSize);
    on_bytes(at, piece);
    at += piece;
    size -= piece;
  }
}

bool is_inside_block_header(uint64_t place) { return (place - 1) % kBlockSize < kBlockHeaderSize; }

// A compressed part begins with its plain size.
Part part_of(const uint8_t* at, const uint8_t* end, bool is_compressed, const uint8_t* origin) {
  const uint64_t plain_size = is_compressed ? read_varint(at, end) : uint64_t(end - at);
  return {{uint64_t(at - origin), uint64_t(end - origin)}, plain_size};
}

// The parts' extents count from `data`.
bool find_parts(Bytes data, Chunk& chunk) try {
  if (data.empty()) return false;
  chunk.codec = data[0];
  const uint8_t *at = data.data() + 1, *const end = data.data() + data.size();
  const uint64_t size = read_varint(at, end);
  if (size > uint64_t(end - at)) return false;
  chunk.sizes = part_of(at, at + size, chunk.codec, data.data());
  chunk.values = part_of(at + size, end, chunk.codec, data.data());
  return chunk.count <= chunk.sizes.plain_size && chunk.sizes.plain_size <= kMaxVarintSize * chunk.count;
} catch (const Error&) {
  return false;
}

}  // namespace

uint64_t hash(Bytes data) { return highway_hash(kKey, data); }

uint64_t end_of(uint64_t start, const Header& header) {
  // A chunk takes at least a byte for each record.
  uint64_t least = start + header.count;
  if (is_inside_block_header(least)) least = least / kBlockSize * kBlockSize + kBlockHeaderSize + 1;
  return std::max(end_of_bytes(start, kHeaderSize + header.data_size), least);
}

std::optional<Header> read_header(Bytes data, uint64_t start) {
  if (is_inside_block_header(start) || end_of_bytes(start, kHeaderSize) - start > data.size()) return {};
  std::array<uint8_t, kHeaderSize> bytes;
  uint8_t* to = bytes.data();
  walk(
      start, kHeaderSize, [&](uint64_t at, uint64_t size) { to = copy_bytes(to, data.subspan(at - start, size)); },
      [](uint64_t) {});
  const auto words = std::bit_cast<std::array<uint64_t, 5>>(bytes);
  const Header header{words[1], words[2], uint8_t(words[3]), words[3] >> 8, words[4]};
  const bool is_possible =
      header.kind && std::max({header.data_size, header.count, header.plain_size}) < kImpossibleSize;
  if (!is_possible || hash(Bytes(bytes).subspan(8)) != words[0]) return {};
  return header;
}

std::vector<ChunkPlace> walk_chunks(Bytes data, uint64_t start) {
  std::vector<ChunkPlace> chunks;
  for (uint64_t at = start; at - start < data.size(); at = chunks.back().extent.end) {
    const auto header = read_header(data.subspan(at - start), at);
    if (!header) break;
    chunks.push_back({{at, end_of(at, *header)}, header->kind, header->count});
  }
  return chunks;
}

std::optional<size_t> find_header(Bytes data, uint64_t start) {
  for (size_t at = 0; at < data.size(); ++at)
    if (read_header(data.subspan(at), start + at)) return at;
  return {};
}

Chunk open_chunk(std::span<uint8_t> data, uint64_t start, uint64_t base) {
  const auto header = read_header(data, start);
  if (!header) return {Flaw::kHeader};
  Chunk chunk{Flaw::kNone, header->kind, header->count};
  const auto flawed = [&](Flaw flaw) { return Chunk{flaw, chunk.kind, chunk.count}; };
  if (header->kind != 'r') return flawed(Flaw::kKind);
  if (end_of(start, *header) - start > data.size()) return flawed(Flaw::kCut);
  size_t joined = 0;
  bool are_blocks_intact = true;
  const auto join = [&](uint64_t at, uint64_t size) {
    if (at - start != joined) std::memmove(&data[joined], &data[at - start], size);
    joined += size;
  };
  walk(start, kHeaderSize + header->data_size, join, [&](uint64_t at) {
    are_blocks_intact &= hash(data.subspan(at - start + 8, 16)) == load<uint64_t>(&data[at - start]);
  });
  const Bytes content = data.subspan(kHeaderSize, header->data_size);
  if (hash(content) != header->data_hash) return flawed(Flaw::kData);
  if (!are_blocks_intact) return flawed(Flaw::kBlockHeader);
  if (!find_parts(content, chunk) || chunk.values.plain_size != header->plain_size) return flawed(Flaw::kLayout);
  for (Extent* stored : {&chunk.sizes.stored, &chunk.values.stored})
    *stored = {base + kHeaderSize + stored->start, base + kHeaderSize + stored->end};
  return chunk;
}

void write_chunk(uint8_t kind, uint64_t count, uint64_t plain_size, Bytes head, Bytes body, uint64_t file_start,
                 std::vector<uint8_t>& file) {
  const size_t first = file.size();
  const uint64_t start = file_start + first, data_size = head.size() + body.size();
  const uint64_t end = end_of(start, {data_size, 0, kind, count, plain_size});
  file.resize(end - file_start);
  uint8_t* const chunk = &file[first];
  copy_bytes(copy_bytes(chunk + kHeaderSize, head), body);
  store(chunk + 8, std::array{data_size, hash({chunk + kHeaderSize, data_size}), count << 8 | kind, plain_size});
  store(chunk, hash({chunk + 8, kHeaderSize - 8}));
  // From the last block back, each piece moves up to make room for the block headers before it.
  const uint64_t first_block = (start + kBlockSize - 1) / kBlockSize;
  for (uint64_t block = (end + kBlockSize - 1) / kBlockSize; block-- > first_block;) {
    const uint64_t at = block * kBlockSize, size = std::min(end - at, kBlockSize) - kBlockHeaderSize;
    uint8_t* const to = chunk + (at - start);
    std::memmove(to + kBlockHeaderSize, to - kBlockHeaderSize * (block - first_block), size);
    store(to + 8, std::array{at - start, end - at});
    store(to, hash({to + 8, 16}));
  }
}

}  // namespace bale::riegeli
