// The chunks of a Riegeli file, which block headers interrupt at every multiple of 64 KiB.
#pragma once

#include <optional>
#include <vector>

#include "base/bytes.h"

namespace bale::riegeli {

constexpr uint64_t kBlockSize = 1 << 16, kBlockHeaderSize = 24, kHeaderSize = 40;

uint64_t hash(Bytes data);

struct Header {
  uint64_t data_size;
  uint64_t data_hash;
  uint8_t kind;
  uint64_t count;
  // Of the records, once they are decompressed.
  uint64_t plain_size;
};

// Where the chunk that begins at `start` ends in the file.
uint64_t end_of(uint64_t start, const Header& header);

// `data` begins at `start` in the file. Nothing if it has no whole, intact header there.
std::optional<Header> read_header(Bytes data, uint64_t start);

// How far into `data` the first intact header is.
std::optional<size_t> find_header(Bytes data, uint64_t start);

// Python sees this as a row of int64.
struct ChunkPlace {
  Extent extent;
  uint64_t kind, count;
};

// The chunks that follow one another from `start` on, as far as `data` has their headers intact.
std::vector<ChunkPlace> walk_chunks(Bytes data, uint64_t start);

enum class Flaw : int64_t { kNone, kHeader, kCut, kBlockHeader, kData, kLayout, kKind };

// A part of a chunk's data, perhaps compressed.
struct Part {
  Extent stored;
  uint64_t plain_size;
};

// Python sees this as a row of int64.
struct Chunk {
  Flaw flaw;
  uint64_t kind = 0, count = 0, codec = 0;
  Part sizes = {}, values = {};
};

// Checks the chunk of records that `data` begins with, and moves its bytes together. Extents count from `base`.
Chunk open_chunk(std::span<uint8_t> data, uint64_t start, uint64_t base);

// Appends a chunk of `head` and `body` to `file`, whose first byte is at `file_start`.
void write_chunk(uint8_t kind, uint64_t count, uint64_t plain_size, Bytes head, Bytes body, uint64_t file_start,
                 std::vector<uint8_t>& file);

}  // namespace bale::riegeli
