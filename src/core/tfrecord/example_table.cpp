#include "tfrecord/example_table.h"

#include <utility>

namespace bale::tfrecord {
namespace {

// Records that each bring new keys would make a table that grows with the square of their number.
constexpr size_t kSpareCells = 1 << 24;

}  // namespace

bool Column::is_rectangular() const {
  for (size_t row = 2; row < offsets.size(); ++row)
    if (offsets[row] - offsets[row - 1] != offsets[1]) return false;
  return true;
}

bool ExampleTable::parse(std::span<const Bytes> payloads, const Selection& selection) {
  max_cells_ = kSpareCells;
  for (const Bytes payload : payloads) max_cells_ += payload.size();

  Sections sections;
  Key before_first;
  for (size_t row = 0; row < payloads.size(); ++row) {
    sections.split(payloads[row]);
    if (sections.is_sequence()) return false;
    Key* last = &before_first;
    for (const Bytes features : sections.features)
      parser_.parse_features(features, [&](std::string_view name) {
        if (!last->next || !same_name(last->next->name, name)) last->next = find_key(name, payloads.size(), selection);
        last = last->next;
        return last->rows ? last->rows + row : nullptr;
      });
  }
  return std::all_of(columns_.begin(), columns_.end(), [&](Column& column) { return measure(column); });
}

ExampleTable::Key* ExampleTable::find_key(std::string_view name, size_t row_count, const Selection& selection) {
  const auto [place, is_new] = keys_.try_emplace(name, Key{name});
  if (is_new && selection.includes(name)) {
    if ((columns_.size() + 1) * row_count > max_cells_)
      fail(Fault::Limit, "the records have too many different fields for one batch. Choose some with fields=");
    Column& column = columns_.emplace_back();
    column.key = name;
    column.rows.resize(row_count);
    place->second.rows = column.rows.data();
  }
  return &place->second;
}

bool ExampleTable::measure(Column& column) const {
  unsigned kinds = 0;
  bool all_one_number = true;
  for (const Feature& feature : column.rows) {
    kinds |= 1u << unsigned(feature.kind);
    all_one_number &= feature.is_one_number;
  }
  if (std::popcount(kinds >> 1) > 1) return false;
  column.kind = Kind(std::bit_width(kinds >> 1));
  if (all_one_number) return true;
  column.offsets.resize(column.rows.size() + 1);
  for (size_t row = 0; row < column.rows.size(); ++row)
    column.offsets[row + 1] = column.offsets[row] + int64_t(parser_.count(column.rows[row]));
  return true;
}

void ExampleTable::decode_numbers(const Column& column, uint8_t* to) const {
  const size_t width = column.kind == Kind::Float ? 4 : 8;
  if (!column.offsets.empty()) {
    for (size_t row = 0; row < column.rows.size(); ++row) {
      const size_t start = size_t(column.offsets[row]), end = size_t(column.offsets[row + 1]);
      parser_.decode_numbers(column.rows[row], end - start, to + start * width);
    }
  } else if (column.kind == Kind::Float) {
    for (const Feature& feature : column.rows) store(std::exchange(to, to + 4), uint32_t(feature.word));
  } else {
    for (const Feature& feature : column.rows) store(std::exchange(to, to + 8), feature.word);
  }
}

}  // namespace bale::tfrecord
