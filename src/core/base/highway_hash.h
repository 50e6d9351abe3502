// HighwayHash with 64 bits of output.
#pragma once

#include <array>
#include <vector>

#include "base/bytes.h"

namespace bale {

using HighwayWords = std::array<uint64_t, 4>;

struct HighwayPath {
  const char* name;
  uint64_t (*hash)(const HighwayWords& key, Bytes data);
};

// What this processor can run: the portable path first, the one in use last.
std::vector<HighwayPath> highway_paths();

uint64_t highway_hash(const HighwayWords& key, Bytes data);

}  // namespace bale
