// Many Examples as columns. Parsing counts every column's values, so that each is allocated once and exactly.
#pragma once

#include <deque>
#include <memory>
#include <unordered_map>

#include "selection.h"
#include "tfrecord/example.h"

namespace bale::tfrecord {

struct Column {
  std::string_view key;
  size_t row_count = 0;
  // None if no row has a kind.
  Kind kind = Kind::None;
  // While each row so far is one number of one kind, only their `Feature::word`s are kept, and `rows` is empty.
  std::unique_ptr<uint64_t[]> words;
  size_t word_count = 0;
  std::vector<Feature> rows;
  // Row i holds values offsets[i] to offsets[i + 1]. Empty if `rows` is.
  std::vector<int64_t> offsets;

  size_t total() const { return offsets.empty() ? row_count : size_t(offsets.back()); }
  bool is_rectangular() const;
  void set(size_t row, const Feature& feature);
  void expand_words();
};

class ExampleTable {
 public:
  // Returns false if the payloads make no table: one is a SequenceExample, or a key changes its kind.
  // The table points into the payloads.
  bool parse(std::span<const Bytes> payloads, const Selection& selection);

  const std::deque<Column>& columns() const { return columns_; }
  const FeatureParser& parser() const { return parser_; }

  // Writes the `column.total()` numbers of a column of floats or integers.
  void decode_numbers(const Column& column, uint8_t* to) const;

 private:
  // The bytes that precede the value in an entry of one number. They are `base + step * n` for a value of n bytes, so
  // three overlapping words confirm them all.
  struct Pattern {
    uint64_t base[3] = {}, step[3] = {};
    // 0 if there is no pattern.
    size_t size = 0;
    size_t offset(size_t word) const { return (size - 8) * word / 2; }
  };

  struct Key {
    std::string_view name;
    // The key that followed this one last time, which spares most look-ups.
    Key* next = nullptr;
    // Null if the key is not selected.
    Column* column = nullptr;
    Pattern pattern = {};
  };

  void parse_strip(std::span<Bytes> rests, size_t first_row);
  void parse_row(Bytes features, size_t row, Key* last);
  static Pattern pattern_of(std::string_view name, Kind kind);
  size_t take_entries(Key& key, std::span<Bytes> rests, size_t first_row);
  template <Kind>
  static size_t take_numbers(const Key& key, std::span<Bytes> rests, size_t first_row);
  Key* find_key(std::string_view name);
  bool measure(Column& column) const;

  FeatureParser parser_;
  Key before_first_;
  std::unordered_map<std::string_view, Key> keys_;
  std::deque<Column> columns_;
  const Selection* selection_ = nullptr;
  size_t row_count_ = 0, max_cells_ = 0;
};

}  // namespace bale::tfrecord
