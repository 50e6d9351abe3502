#include "tfrecord/example_table.h"

#include <utility>

#include "bulk_copy.h"

namespace bale::tfrecord {
namespace {

// Records that each bring new keys would make a table that grows with the square of their number.
constexpr size_t kSpareCells = 1 << 24;
// An entry of one number, less its key and its value: `0a L 0a K key 12 n+4 kind n+2 0a n`.
constexpr size_t kEntryOverhead = 10;

}  // namespace

bool Column::is_rectangular() const {
  for (size_t row = 2; row < offsets.size(); ++row)
    if (offsets[row] - offsets[row - 1] != offsets[1]) return false;
  return true;
}

void Column::set(size_t row, const Feature& feature) {
  if (rows.empty() && feature.is_one_number && row == word_count && (row == 0 || feature.kind == kind)) {
    if (!words) words.reset(new uint64_t[row_count]);
    kind = feature.kind;
    words[word_count++] = feature.word;
    return;
  }
  if (rows.empty()) expand_words();
  rows[row] = feature;
}

void Column::expand_words() {
  rows.resize(row_count);
  for (size_t row = 0; row < word_count; ++row) rows[row] = {kind, true, 0, words[row]};
  word_count = SIZE_MAX;
}

ExampleTable::Pattern ExampleTable::pattern_of(std::string_view name, Kind kind) {
  Pattern pattern;
  if (name.size() > 100) return pattern;
  pattern.size = name.size() + kEntryOverhead;
  const auto words_for = [&](int n, uint64_t* words) {
    std::string bytes{0x0a, char(int(pattern.size) - 2 + n), 0x0a, char(name.size())};
    bytes.append(name).append({0x12, char(n + 4), char(int(kind) << 3 | 2), char(n + 2), 0x0a, char(n)});
    for (size_t word = 0; word < 3; ++word) words[word] = load<uint64_t>(&as_bytes(bytes)[pattern.offset(word)]);
  };
  words_for(0, pattern.base);
  words_for(1, pattern.step);
  for (size_t word = 0; word < 3; ++word) pattern.step[word] -= pattern.base[word];
  return pattern;
}

// Returns the bytes used, or 0 if the entry is anything but this key with one number for its next row.
inline size_t ExampleTable::take_one_number(const Key& key, Bytes rest, size_t row) {
  const Pattern& pattern = key.pattern;
  if (!pattern.size || rest.size() <= pattern.size) return 0;
  const uint8_t* const at = rest.data();
  const size_t size = size_t(at[1]) + 2, n = size - pattern.size;
  if (size > rest.size() || n - 1 >= 8) return 0;
  uint64_t wrong = 0;
  for (size_t word = 0; word < 3; ++word)
    wrong |= load<uint64_t>(at + pattern.offset(word)) ^ (pattern.base[word] + pattern.step[word] * n);
  Column& column = *key.column;
  const uint64_t value = load<uint64_t>(at + size - 8) >> (64 - 8 * n);
  wrong |= column.kind == Kind::Float ? n ^ 4 : !is_one_varint(value, n);
  if (wrong || column.word_count != row) return 0;
  if (pattern.size > 24 && !same_name(as_text({at + 4, key.name.size()}), key.name)) return 0;
  column.words[row] = value;
  column.word_count = row + 1;
  return size;
}

void ExampleTable::parse_row(Bytes features, size_t row, Key*& last_key) {
  Key* last = last_key;
  bool found_entry = false;
  for (Bytes rest = features; !rest.empty();) {
    if (const size_t size = last->next ? take_one_number(*last->next, rest, row) : 0) {
      rest = rest.subspan(size);
      last = last->next;
      found_entry = true;
      continue;
    }
    Feature feature;
    Key* key = nullptr;
    rest = parser_.parse_field(rest, [&key, &feature, last, this](std::string_view name) {
      if (!last->next || !same_name(last->next->name, name)) last->next = find_key(name);
      key = last->next;
      return key->column ? &feature : nullptr;
    });
    if (!key) continue;
    last = key;
    found_entry = true;
    if (!key->column) continue;
    key->column->set(row, feature);
    if (key->column->word_count == 1) key->pattern = pattern_of(key->name, feature.kind);
  }
  if (!found_entry && !features.empty()) fail(Fault::Format, "it has only unknown fields");
  last_key = last;
}

bool ExampleTable::parse(std::span<const Bytes> payloads, const Selection& selection) {
  selection_ = &selection;
  row_count_ = payloads.size();
  max_cells_ = kSpareCells;
  for (const Bytes payload : payloads) max_cells_ += payload.size();

  Sections sections;
  Key before_first;
  for (size_t row = 0; row < payloads.size(); ++row) {
    prefetch_ahead(payloads, row);
    sections.split(payloads[row]);
    if (sections.is_sequence()) return false;
    Key* last = &before_first;
    for (const Bytes features : sections.features) parse_row(features, row, last);
  }
  return std::all_of(columns_.begin(), columns_.end(), [&](Column& column) { return measure(column); });
}

ExampleTable::Key* ExampleTable::find_key(std::string_view name) {
  const auto [place, is_new] = keys_.try_emplace(name, Key{name});
  if (is_new && selection_->includes(name)) {
    if ((columns_.size() + 1) * row_count_ > max_cells_)
      fail(Fault::Limit, "the records have too many different fields for one batch. Choose some with fields=");
    Column& column = columns_.emplace_back();
    column.key = name;
    column.row_count = row_count_;
    place->second.column = &column;
  }
  return &place->second;
}

bool ExampleTable::measure(Column& column) const {
  if (column.word_count == row_count_) return true;
  if (column.rows.empty()) column.expand_words();
  unsigned kinds = 0;
  column.offsets.resize(row_count_ + 1);
  for (size_t row = 0; row < row_count_; ++row) {
    kinds |= 1u << unsigned(column.rows[row].kind);
    column.offsets[row + 1] = column.offsets[row] + int64_t(parser_.count(column.rows[row]));
  }
  column.kind = Kind(std::bit_width(kinds >> 1));
  return std::popcount(kinds >> 1) <= 1;
}

void ExampleTable::decode_numbers(const Column& column, uint8_t* to) const {
  const size_t rows = row_count_;
  const uint64_t* const words = column.words.get();
  if (!column.offsets.empty() && column.kind == Kind::Float) {
    const BulkCopier copier(4 * column.total());
    for (const Feature& feature : column.rows) {
      if (feature.is_one_number) store(std::exchange(to, to + 4), uint32_t(feature.word));
      if (!feature.is_one_number)
        for (const Bytes run : parser_.runs(feature)) to = copier.copy(to, run);
    }
  } else if (!column.offsets.empty()) {
    for (size_t row = 0; row < rows; ++row) {
      const size_t start = size_t(column.offsets[row]), end = size_t(column.offsets[row + 1]);
      parser_.decode_numbers(column.rows[row], end - start, to + 8 * start);
    }
  } else if (column.kind == Kind::Float) {
    for (size_t row = 0; row < rows; ++row) store(to + 4 * row, uint32_t(words[row]));
  } else {
    varints.join({words, rows}, reinterpret_cast<int64_t*>(to));
  }
}

}  // namespace bale::tfrecord
