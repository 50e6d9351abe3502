#include "columns/tally.h"

#include <algorithm>
#include <utility>

namespace bale::columns {
namespace {

constexpr size_t kLargestTable = size_t{1} << 15, kFirstFew = 32, kPrefetchDistance = 16;

}  // namespace

size_t Tally::first_slot(const std::array<uint64_t, 2>& words) const {
  const uint64_t hash = (words[0] + std::rotl(words[1], 29)) * 0x9e3779b97f4a7c15;
  return (hash >> 32) * entries_.size() >> 32;
}

Tally::Entry& Tally::find(const std::array<uint64_t, 2>& words) {
  for (size_t at = first_slot(words);; at = (at + 1) & (entries_.size() - 1)) {
    Entry& entry = entries_[at];
    if (!entry.count || (entry.words[0] == words[0] && entry.words[1] == words[1])) return entry;
  }
}

void Tally::add(std::span<const String> strings) {
  // With many columns, each one's table has left the cache since its last turn.
  for (size_t at = 0; at < strings.size(); ++at) {
    const String& later = strings[std::min(at + kPrefetchDistance, strings.size() - 1)];
    prefetch(&entries_[first_slot({later.head(), later.tail()})]);
    add(strings[at]);
  }
}

void Tally::add(const String& string) {
  const Bytes bytes = string.bytes();
  std::array words = {string.head(), string.tail()};
  if (!string.is_short()) words = {std::hash<std::string_view>()(as_text(bytes)), ~bytes.size()};
  Entry& entry = find(words);
  if (!entry.count) {
    entry = {words, 0, missed_, 0};
    ++used_;
  }
  if ((++entry.count > 1 || used_ <= kFirstFew) && !entry.place) {
    kept_.emplace_back(as_text(bytes).substr(0, kLongestKept), bytes.size());
    entry.place = kept_.size();
  }
  if (2 * used_ > entries_.size()) make_room();
}

void Tally::make_room() {
  const size_t size = std::min(4 * entries_.size(), kLargestTable);
  const bool is_full = size == entries_.size();
  std::vector<Entry> old = std::exchange(entries_, std::vector<Entry>(size));
  std::erase_if(old, [](const Entry& entry) { return !entry.count; });
  const auto most_of = [](const Entry& entry) { return entry.count + entry.missed; };
  if (is_full) {
    const auto middle = old.begin() + std::ssize(old) / 2;
    std::ranges::nth_element(old, middle, {}, most_of);
    missed_ = most_of(*middle);
    std::erase_if(old, [&](const Entry& entry) { return most_of(entry) <= missed_; });
  }
  auto old_kept = std::exchange(kept_, {});
  for (Entry entry : old) {
    if (entry.place) {
      kept_.push_back(std::move(old_kept[entry.place - 1]));
      entry.place = kept_.size();
    }
    find(entry.words) = entry;
  }
  used_ = old.size();
}

std::vector<Tally::Common> Tally::commonest(size_t most) const {
  std::vector<const Entry*> found;
  for (const Entry& entry : entries_)
    if (entry.place) found.push_back(&entry);
  const auto end = found.begin() + std::ptrdiff_t(std::min(most, found.size()));
  std::partial_sort(found.begin(), end, found.end(), [&](const Entry* a, const Entry* b) {
    return a->count != b->count ? a->count > b->count : kept_[a->place - 1] < kept_[b->place - 1];
  });
  std::vector<Common> common;
  for (const Entry* entry : std::span(found.begin(), end)) {
    const auto& [start, size] = kept_[entry->place - 1];
    common.push_back({start, size, entry->count, entry->missed});
  }
  return common;
}

}  // namespace bale::columns
