// How often the commonest strings occur, in bounded memory.
#pragma once

#include <vector>

#include "columns/string.h"

namespace bale::columns {

// When the table is full, its rarer half is dropped. A string that was never dropped has its exact count.
class Tally {
 public:
  static constexpr size_t kLongestKept = 256;

  struct Common {
    // No more than its first `kLongestKept` bytes.
    std::string start;
    uint64_t size, count;
    // It may have occurred so many times more.
    uint64_t missed;
  };

  void add(std::span<const String> strings);

  // A string that occurred once is left out, unless it was among the first few.
  std::vector<Common> commonest(size_t most) const;

  size_t size() const { return used_; }

  // How often a string that is not in the table may have occurred.
  uint64_t missed() const { return missed_; }

 private:
  struct Entry {
    // Those of a short string, or the hash and the size of a long one.
    std::array<uint64_t, 2> words;
    uint64_t count = 0, missed = 0;
    // In `kept_`, counted from 1.
    size_t place = 0;
  };

  void add(const String& string);
  size_t first_slot(const std::array<uint64_t, 2>& words) const;
  Entry& find(const std::array<uint64_t, 2>& words);
  void make_room();

  std::vector<Entry> entries_ = std::vector<Entry>(16);
  std::vector<std::pair<std::string, uint64_t>> kept_;
  size_t used_ = 0;
  uint64_t missed_ = 0;
};

}  // namespace bale::columns
