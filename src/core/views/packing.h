// Documents into rows of one length, planned from their lengths alone. Saved states name the plans, so they must never
// change.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace bale::views {

// `size` tokens of a document from `start` on, in the row that was asked for as the `slot`th.
struct Segment {
  int64_t slot, document, start, size;
};

// Documents that are joined in order. Each begins at its offset, and the last offset is the end.
void add_joined_segments(std::span<const int64_t> offsets, int64_t length, int64_t row, int64_t slot,
                         std::vector<Segment>& segments);

// A document has the rows from its `first_rows` to the next one's: those that it fills, and then a shared one if it is
// the first there. Its rest is followed in that row by the rest of the document `nexts` later, unless that is 0.
struct Fitted {
  std::span<const uint32_t> lengths;
  std::span<int64_t> first_rows;
  std::span<uint16_t> nexts;
  int64_t length;

  // Fills in all but the lengths. Returns where each group of documents that share rows begins, and the end.
  std::vector<int64_t> plan() const;
  void add_segments(int64_t row, int64_t slot, std::vector<Segment>& segments) const;
};

}  // namespace bale::views
