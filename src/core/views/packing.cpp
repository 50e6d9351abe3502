#include "views/packing.h"

#include <algorithm>

namespace bale::views {
namespace {

// A group wastes about one row, and its documents are read together.
constexpr int64_t kRowsInGroup = 512;
constexpr size_t kMostInGroup = 65535;

size_t last_at_most(std::span<const int64_t> ascending, int64_t value) {
  return size_t(std::upper_bound(ascending.begin(), ascending.end(), value) - ascending.begin()) - 1;
}

// Best fit, the longest first. Returns the shared row of each document that has a rest.
std::vector<uint16_t> shared_rows(std::span<const uint32_t> lengths, int64_t length) {
  // Both hold a size above a number of 16 bits, and so sort by size first.
  std::vector<uint64_t> rests, rooms;
  for (size_t index = 0; index < lengths.size(); ++index)
    if (const auto rest = uint64_t(lengths[index] % length)) rests.push_back(rest << 16 | (kMostInGroup - index));
  std::sort(rests.rbegin(), rests.rend());
  std::vector<uint16_t> rows(lengths.size());
  uint16_t opened = 0;
  for (const uint64_t rest : rests) {
    const uint64_t size = rest >> 16 << 16;
    auto room = std::lower_bound(rooms.begin(), rooms.end(), size);
    if (room == rooms.end()) room = rooms.insert(room, uint64_t(length) << 16 | opened++);
    *room -= size;
    rows[kMostInGroup - uint16_t(rest)] = uint16_t(*room);
    std::rotate(std::lower_bound(rooms.begin(), room, *room), room, room + 1);
  }
  return rows;
}

}  // namespace

void add_joined_segments(std::span<const int64_t> offsets, int64_t length, int64_t row, int64_t slot,
                         std::vector<Segment>& segments) {
  int64_t at = row * length;
  const int64_t end = std::min(at + length, offsets.back());
  for (size_t document = last_at_most(offsets, at); at < end; ++document) {
    const int64_t size = std::min(offsets[document + 1], end) - at;
    if (size > 0) segments.push_back({slot, int64_t(document), at - offsets[document], size});
    at += size;
  }
}

std::vector<int64_t> Fitted::plan() const {
  std::vector<int64_t> groups{0};
  std::vector<size_t> latest;
  first_rows[0] = 0;
  for (size_t first = 0, end = 0; first < lengths.size(); first = end) {
    const size_t limit = std::min(lengths.size(), first + kMostInGroup);
    for (int64_t total = 0; end < limit && total < kRowsInGroup * length;) total += lengths[end++];
    const std::vector<uint16_t> rows = shared_rows(lengths.subspan(first, end - first), length);
    latest.assign(rows.size(), end);
    for (size_t document = first; document < end; ++document) {
      first_rows[document + 1] = first_rows[document] + lengths[document] / length;
      nexts[document] = 0;
      if (lengths[document] % length == 0) continue;
      size_t& before = latest[rows[document - first]];
      if (before == end) ++first_rows[document + 1];
      else nexts[before] = uint16_t(document - before);
      before = document;
    }
    groups.push_back(int64_t(end));
  }
  return groups;
}

void Fitted::add_segments(int64_t row, int64_t slot, std::vector<Segment>& segments) const {
  size_t document = last_at_most(first_rows, row);
  const int64_t within = row - first_rows[document];
  if (within < lengths[document] / length) {
    segments.push_back({slot, int64_t(document), within * length, length});
    return;
  }
  for (size_t step = 1; step && document < lengths.size(); document += step = nexts[document]) {
    const int64_t rest = lengths[document] % length;
    segments.push_back({slot, int64_t(document), lengths[document] - rest, rest});
  }
}

}  // namespace bale::views
