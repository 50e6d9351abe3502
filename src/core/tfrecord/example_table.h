// Many Examples as columns. Parsing counts every column's values, so that each is allocated once and exactly.
#pragma once

#include <unordered_map>

#include "selection.h"
#include "tfrecord/example.h"

namespace bale::tfrecord {

struct Column {
  std::string_view key;
  std::vector<Feature> rows;
  // None if no row has a kind.
  Kind kind = Kind::None;
  // Row i holds values offsets[i] to offsets[i + 1]. Empty if every row is one number.
  std::vector<int64_t> offsets;

  size_t total() const { return offsets.empty() ? rows.size() : size_t(offsets.back()); }
  bool is_rectangular() const;
};

class ExampleTable {
 public:
  // Returns false if the payloads make no table: one is a SequenceExample, or a key changes its kind.
  // The table points into the payloads.
  bool parse(std::span<const Bytes> payloads, const Selection& selection);

  const std::vector<Column>& columns() const { return columns_; }
  const FeatureParser& parser() const { return parser_; }

  // Writes the `column.total()` numbers of a column of floats or integers.
  void decode_numbers(const Column& column, uint8_t* to) const;

 private:
  struct Key {
    std::string_view name;
    // The key that followed this one last time, which spares most look-ups.
    Key* next = nullptr;
    // Null if the key is not selected.
    Feature* rows = nullptr;
  };

  Key* find_key(std::string_view name, size_t row_count, const Selection& selection);
  bool measure(Column& column) const;

  FeatureParser parser_;
  std::unordered_map<std::string_view, Key> keys_;
  std::vector<Column> columns_;
  size_t max_cells_ = 0;
};

}  // namespace bale::tfrecord
