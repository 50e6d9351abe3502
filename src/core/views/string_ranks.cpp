// Comparing strings costs a cache miss each time. So a few bytes of each are copied beside its row and sorted as a
// number, and only the strings that agree in those go on to their next bytes.
#include "views/string_ranks.h"

#include <algorithm>
#include <vector>

#include "base/memory.h"

namespace bale::views {
namespace {

constexpr size_t kStep = 7;

struct Entry {
  uint64_t digit;
  size_t row;
};

// Entries whose strings agree in their first `depth` bytes.
struct Run {
  size_t start, end, depth;
};

// Seven bytes, followed by their number, or by 8 if the string goes on.
uint64_t digit_of(Bytes rest) {
  if (rest.size() > kStep) return (__builtin_bswap64(load<uint64_t>(rest.data())) & ~uint64_t{0xff}) | (kStep + 1);
  uint64_t digit = rest.size();
  for (size_t at = 0; at < rest.size(); ++at) digit |= uint64_t{rest[at]} << (56 - 8 * at);
  return digit;
}

}  // namespace

void rank_strings(Bytes data, std::span<const int64_t> offsets, std::span<int64_t> ranks) {
  Vector<Entry> entries;
  for (size_t row = 0; row < ranks.size(); ++row) entries.push_back({0, row});
  std::vector<Run> runs = {{0, ranks.size(), 0}};
  while (!runs.empty()) {
    const auto [start, end, depth] = runs.back();
    runs.pop_back();
    const std::span own(entries.begin() + start, end - start);
    for (Entry& entry : own) {
      const size_t first = size_t(offsets[entry.row]) + depth;
      entry.digit = digit_of(data.subspan(first, size_t(offsets[entry.row + 1]) - first));
    }
    if (!std::ranges::is_sorted(own, {}, &Entry::digit)) std::ranges::sort(own, {}, &Entry::digit);
    for (size_t first = start, last = start; first < end; first = last) {
      while (last < end && entries[last].digit == entries[first].digit) ++last;
      if (last - first > 1 && (entries[first].digit & 0xff) > kStep) runs.push_back({first, last, depth + kStep});
      else
        for (size_t at = first; at < last; ++at) ranks[entries[at].row] = int64_t(first);
    }
  }
}

}  // namespace bale::views
