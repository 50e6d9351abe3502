// Notices the members of one key that lie apart in an archive, and so would make several incomplete records.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace bale::tar {

// The fields that each key has had, by the hashes of their names. A key may come again with the same fields, as a
// record of its own. Memory is bounded: beyond `kMostKeys`, the log keeps an even sample of the keys.
class KeyLog {
 public:
  // Returns whether the member begins a record whose key came earlier without this field.
  bool add(std::string_view key, std::string_view field, bool begins_record) {
    const uint64_t bit = bit_of(field);
    if (begins_record) {
      close_record();
      key_ = std::hash<std::string_view>()(key);
    }
    fields_ |= bit;
    // In most archives all records have the same fields, and no key is ever looked up.
    if (!begins_record || (common_fields_ & bit)) return false;
    index();
    const auto earlier = indexed_.find(key_);
    return earlier != indexed_.end() && !(earlier->second & bit);
  }

 private:
  static constexpr size_t kMostKeys = 1 << 17;

  // Fields beyond the first 63 share a bit.
  uint64_t bit_of(std::string_view field) {
    const size_t name = std::hash<std::string_view>()(field);
    const auto at = size_t(std::ranges::find(field_names_, name) - field_names_.begin());
    if (at == field_names_.size() && at < 63) field_names_.push_back(name);
    return uint64_t{1} << at;
  }

  void close_record() {
    if (!fields_) return;
    common_fields_ &= fields_;
    if (!(key_ & unsampled_bits_)) pending_.emplace_back(key_, fields_);
    fields_ = 0;
    if (pending_.size() + indexed_.size() <= kMostKeys) return;
    // One key may have come many times, and then sampling alone frees nothing.
    if (unsampled_bits_ >> 16) index();
    unsampled_bits_ = unsampled_bits_ << 1 | 1;
    const auto is_dropped = [this](const auto& entry) { return (entry.first & unsampled_bits_) != 0; };
    std::erase_if(pending_, is_dropped);
    std::erase_if(indexed_, is_dropped);
  }

  void index() {
    for (const auto& [key, fields] : pending_) indexed_[key] |= fields;
    pending_.clear();
  }

  std::vector<size_t> field_names_;
  // Of the record that is open.
  uint64_t key_ = 0, fields_ = 0;
  uint64_t common_fields_ = ~uint64_t{0}, unsampled_bits_ = 0;
  std::vector<std::pair<uint64_t, uint64_t>> pending_;
  std::unordered_map<uint64_t, uint64_t> indexed_;
};

}  // namespace bale::tar
