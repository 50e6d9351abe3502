// CRC-32C (Castagnoli), by the fastest instructions that the processor has.
#pragma once

#include <vector>

#include "base/bytes.h"

namespace bale {

// `crc` is the checksum of the bytes that came before `data`.
uint32_t crc32c(Bytes data, uint32_t crc = 0);

struct CrcPath {
  const char* name;
  // Advances the raw register, without the inversions at either end.
  uint32_t (*advance)(uint32_t state, const uint8_t* data, size_t size);
};

// What this processor can run: the portable path first, the one in use last.
std::vector<CrcPath> crc_paths();

}  // namespace bale
