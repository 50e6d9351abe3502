// Builds an Example or SequenceExample with the bytes of protobuf's `SerializeToString(deterministic=True)`.
#pragma once

#include <memory>
#include <vector>

#include "formats/tfrecord/example.h"

namespace bale::tfrecord {

// The order of protobuf's default (upb) backend: by bytes, but a key follows every key that it is a prefix of.
bool comes_before(std::string_view left, std::string_view right);

// Use: `clear`, then for each key `begin_entry` and its features, then `finish` and `write`.
// Keys, floats and bytes are not copied before `write`, so they must outlive it.
class ExampleBuilder {
 public:
  void clear();

  // Entries from here on are feature lists, and may have any number of features.
  void begin_feature_lists();
  void begin_entry(std::string_view key);

  // A whole entry of one number, the commonest kind. `word` is its `size` bytes as stored.
  void add_number_entry(std::string_view key, Kind kind, uint64_t word, size_t size) {
    features_.entries.push_back({key, word, 0, size + 4, kind});
  }

  void add_kindless();
  void add_int64s(std::span<const int64_t> values);
  void add_float(float value);
  void add_floats(Bytes packed);
  // Begins a feature, to which `append_bytes` adds values.
  void add_bytes_list();
  void append_bytes(Bytes value);

  // Returns the size of the payload. Throws if a key occurs twice or the payload is too large.
  size_t finish();
  // The same for an Example whose keys were added in their order.
  size_t finish_sorted();
  void write(uint8_t* to) const;

 private:
  struct Run {
    // Null for a run in the scratch space, which may move as it grows.
    const uint8_t* data;
    size_t scratch_offset, size;
  };
  struct Value {
    Kind kind;
    size_t first_run, run_count, list_size;
    size_t size() const { return kind == Kind::None ? 0 : delimited_size(list_size); }
  };
  struct Entry {
    std::string_view key;
    size_t first_value, value_count, value_size;
    // If this is set, the entry is one number, whose bytes are in `first_value`.
    Kind number_kind = Kind::None;
    bool is_short() const { return key.size() + value_size < 124; }
    size_t size() const {
      return is_short() ? key.size() + value_size + 4 : delimited_size(key.size()) + delimited_size(value_size);
    }
  };
  struct Map {
    std::vector<Entry> entries;
    // Kept between records, which mostly have the same keys.
    std::vector<std::string> keys;
    std::vector<size_t> order;
    size_t size = 0;
  };

  Map& current_map() { return is_sequence_ ? feature_lists_ : features_; }
  void begin_value(Kind kind);
  void add_run(Run run);
  uint8_t* reserve_scratch(size_t size);
  void commit_scratch(size_t size);
  static void sort(Map& map);
  size_t measured_size();
  void measure(Map& map, bool has_steps) const;
  uint8_t* write_map(const Map& map, bool has_steps, uint8_t* to) const;
  uint8_t* write_value(const Value& value, uint8_t* to) const;

  Map features_, feature_lists_;
  bool is_sequence_ = false;
  std::vector<Value> values_;
  std::vector<Run> runs_;
  std::unique_ptr<uint8_t[]> scratch_;
  size_t scratch_used_ = 0, scratch_capacity_ = 0;
};

}  // namespace bale::tfrecord
