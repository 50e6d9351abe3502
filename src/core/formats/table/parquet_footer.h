// Reads what a Parquet footer says about its column chunks.
//
// The footer is a FileMetaData struct in Thrift's compact protocol, as defined by parquet.thrift of format 2.11.
#pragma once

#include <vector>

#include "base/bytes.h"

namespace bale::parquet {

// The values of one leaf column in one row group. Python sees these fields as one row of an int64 array.
struct ColumnChunk {
  int64_t group = 0;
  int64_t leaf = 0;
  int64_t physical_type = 0;
  // Bit i is set if the chunk uses the encoding with number i.
  int64_t encodings = 0;
  int64_t codec = 0;
  int64_t value_count = 0;
  // -1 if the footer does not say.
  int64_t null_count = -1;
  int64_t start = 0;
  int64_t compressed_size = 0;
  int64_t uncompressed_size = 0;
  // The total length of the decoded values of a BYTE_ARRAY column, or -1 if the footer does not say.
  int64_t byte_array_size = -1;
};

// Fails with Fault::Corrupt if the bytes are not well formed. The numbers themselves are not checked.
std::vector<ColumnChunk> parse_footer(Bytes footer);

}  // namespace bale::parquet
