// Orders that are pure functions of a key and a position. Saved states name them, so they must never change.
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace bale::views {

// A random permutation of the numbers below `count`. A Feistel network permutes the next even power of two, and is
// applied again to what falls outside.
class Permutation {
 public:
  Permutation(uint64_t count, uint64_t key);
  // `position` is below the count.
  uint64_t operator()(uint64_t position) const;

 private:
  uint64_t count_;
  int half_;
  std::array<uint64_t, 6> keys_;
};

// Runs of records stand in a row. Run i begins there at `starts[i]`, and in the data at `firsts[i]`. The records of
// each `per_window` runs are shuffled together. Replaces each place, which is below the last start, by its record.
void shuffle_in_windows(std::span<const int64_t> starts, std::span<const int64_t> firsts, size_t per_window,
                        uint64_t key, std::span<int64_t> places);

struct Turn {
  uint64_t source, index;
};

// Which source of a mix has `position`, and how many it had before. The sources are halved again and again. Where they
// are cut ahead of source i, the later half gets the share `parts[i - 1] / wholes[i - 1]`, which is below 1.
Turn turn_at(uint64_t position, std::span<const int64_t> parts, std::span<const int64_t> wholes);

// What NumPy's SeedSequence makes of the list [key, position], for PCG64.
std::array<uint64_t, 4> seed_words(uint64_t key, uint64_t position);

}  // namespace bale::views
