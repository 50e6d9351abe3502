// Ordering byte strings.
#pragma once

#include "base/bytes.h"

namespace bale::views {

// Gives each string a number below their count, so that the numbers are ordered and equal as the strings are.
// String i is `data` from `offsets[i]` to `offsets[i + 1]`. The offsets must ascend and lie within `data`.
void rank_strings(Bytes data, std::span<const int64_t> offsets, std::span<int64_t> ranks);

}  // namespace bale::views
