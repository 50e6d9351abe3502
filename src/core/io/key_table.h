// An exact set of byte strings, whose memory does not depend on how long they are.
//
// The hash table holds a few bits of each key's hash, and the key's place in a log. The start of the log is in memory,
// and the rest in a file. Keys whose hashes match are always compared in full.
#pragma once

#include <vector>

#include "base/memory.h"

namespace bale::io {

class KeyTable {
 public:
  // Takes at most `capacity` distinct keys, and keeps `memory` bytes of them. `descriptor` is that of an empty file.
  KeyTable(size_t capacity, size_t memory, int descriptor);

  // Also starts fetching the key's slot, so call it for several keys before looking them up.
  uint64_t hash(Bytes key) const;

  // Returns the row that the key was first given with. Throws std::system_error if the file fails.
  int64_t first_row(Bytes key, uint64_t hash, int64_t row);

 private:
  size_t slot_of(uint64_t hash) const { return size_t((__uint128_t{hash} * slot_count_) >> 64); }
  const uint8_t* find_entry(uint64_t offset, Bytes key);
  uint64_t append(Bytes key, int64_t row);
  void flush();

  size_t room_, slot_count_, head_limit_;
  int descriptor_;
  Vector<uint64_t> slots_;
  Vector<uint8_t> head_;
  // The log consists of the head, the file and the tail.
  uint64_t head_size_ = 0, file_size_ = 0;
  std::vector<uint8_t> tail_, loaded_;
};

}  // namespace bale::io
