// A LitData item: a u32 size for each leaf, then the leaves' bytes.
#pragma once

#include "base/bytes.h"

namespace bale::litdata {

class ItemReader {
 public:
  ItemReader(Bytes item, size_t leaf_count) : sizes_(item.data()) {
    uint64_t total = 4 * leaf_count;
    for (size_t leaf = 0; leaf < leaf_count && total <= item.size(); ++leaf) total += load<uint32_t>(sizes_ + 4 * leaf);
    if (total != item.size()) fail(Fault::Corrupt, "the sizes of the item's leaves do not add up to its size");
    next_ = item.data() + 4 * leaf_count;
  }

  // Call this once for each leaf.
  Bytes next() {
    const Bytes leaf(next_, load<uint32_t>(sizes_));
    sizes_ += 4;
    next_ += leaf.size();
    return leaf;
  }

 private:
  const uint8_t *sizes_, *next_;
};

template <class Number>
Number number_of(Bytes leaf) {
  if (leaf.size() != sizeof(Number)) fail(Fault::Corrupt, "a number has the wrong size");
  return load<Number>(leaf.data());
}

inline size_t length_of(Bytes leaf, size_t item_size) {
  if (leaf.size() % item_size) fail(Fault::Corrupt, "an array ends in part of a number");
  return leaf.size() / item_size;
}

inline bool bool_of(Bytes leaf) {
  if (number_of<uint8_t>(leaf) > 1) fail(Fault::Corrupt, "a bool is neither 0 nor 1");
  return leaf[0];
}

}  // namespace bale::litdata
