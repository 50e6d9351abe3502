#include "tfrecord/example_table.h"

#include <utility>

#include "bulk_copy.h"

namespace bale::tfrecord {
namespace {

// Records that each bring new keys would make a table that grows with the square of their number.
constexpr size_t kSpareCells = 1 << 24;
// An entry of one number, less its key and its value: `0a L 0a K key 12 n+4 kind n+2 0a n`.
constexpr size_t kEntryOverhead = 10;
// So many rows of a kilobyte stay in the nearest cache.
constexpr size_t kStripRows = 24;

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

// Takes an entry from each row for as long as it is this key with one number, and returns how many rows that was.
template <Kind kKind>
size_t ExampleTable::take_numbers(const Key& key, std::span<Bytes> rests, size_t first_row) {
  const Pattern pattern = key.pattern;
  uint64_t* const words = key.column->words.get() + first_row;
  size_t done = 0;
  for (Bytes& rest : rests) {
    if (rest.size() <= pattern.size) break;
    const uint8_t* const at = rest.data();
    const size_t n = kKind == Kind::Float ? 4 : size_t(at[1]) + 2 - pattern.size, size = pattern.size + n;
    if (n - 1 >= 8 || size > rest.size()) break;
    uint64_t wrong = 0;
    for (size_t word = 0; word < 3; ++word)
      wrong |= load<uint64_t>(at + pattern.offset(word)) ^ (pattern.base[word] + pattern.step[word] * n);
    const uint64_t value = load<uint64_t>(at + size - 8) >> (64 - 8 * n);
    if (kKind == Kind::Int64) wrong |= !is_one_varint(value, n);
    if (wrong || (pattern.size > 24 && !same_name(as_text({at + 4, key.name.size()}), key.name))) break;
    words[done++] = value;
    rest = rest.subspan(size);
  }
  key.column->word_count += done;
  return done;
}

// Takes an entry from each row for as long as it has this key, and returns how many rows that was.
size_t ExampleTable::take_entries(Key& key, std::span<Bytes> rests, size_t first_row) {
  size_t done = 0;
  if (key.pattern.size && key.column->word_count == first_row)
    done = key.column->kind == Kind::Float ? take_numbers<Kind::Float>(key, rests, first_row)
                                           : take_numbers<Kind::Int64>(key, rests, first_row);
  for (; done < rests.size() && !rests[done].empty(); ++done) {
    Feature feature;
    bool is_key = false;
    const Bytes rest = parser_.parse_field(rests[done], [&](std::string_view name) {
      is_key = same_name(name, key.name);
      return is_key && key.column ? &feature : nullptr;
    });
    if (!is_key) break;
    rests[done] = rest;
    if (key.column) key.column->set(first_row + done, feature);
  }
  return done;
}

// Rows nearly always have the keys of the row before. Going key by key through several rows keeps a key's pattern in
// registers, and lets the processor work on many entries at once, where within a row each waits for the one before.
void ExampleTable::parse_strip(std::span<Bytes> rests, size_t first_row) {
  Key* last = &before_first_;
  size_t ahead = 0;
  while (last->next && (ahead = take_entries(*last->next, rests, first_row)) == rests.size()) {
    last = last->next;
    ahead = 0;
  }
  Key* const last_of_those_ahead = last->next;
  for (size_t row = 0; row < rests.size(); ++row)
    parse_row(rests[row], first_row + row, row < ahead ? last_of_those_ahead : last);
}

// Parses what is left of a row, after the key `last`.
void ExampleTable::parse_row(Bytes features, size_t row, Key* last) {
  for (Bytes rest = features; !rest.empty();) {
    Feature feature;
    Key* key = nullptr;
    rest = parser_.parse_field(rest, [&key, &feature, last, this](std::string_view name) {
      if (!last->next || !same_name(last->next->name, name)) last->next = find_key(name);
      key = last->next;
      return key->column ? &feature : nullptr;
    });
    if (!key) continue;
    last = key;
    if (!key->column) continue;
    key->column->set(row, feature);
    if (key->column->word_count == 1) key->pattern = pattern_of(key->name, feature.kind);
  }
  if (last == &before_first_ && !features.empty()) fail(Fault::Format, "it has only unknown fields");
}

bool ExampleTable::parse(std::span<const Bytes> payloads, const Selection& selection) {
  selection_ = &selection;
  row_count_ = payloads.size();
  max_cells_ = kSpareCells;
  for (const Bytes payload : payloads) max_cells_ += payload.size();

  Sections sections;
  Bytes strip[kStripRows];
  size_t waiting = 0;
  for (size_t row = 0; row < payloads.size(); ++row) {
    prefetch_ahead(payloads, row);
    sections.split(payloads[row]);
    if (sections.is_sequence()) return false;
    const bool is_usual = sections.features.size() == 1;
    if (is_usual) strip[waiting++] = sections.features[0];
    if (waiting && (!is_usual || waiting == kStripRows || row == 0 || row + 1 == payloads.size())) {
      parse_strip({strip, waiting}, row + is_usual - waiting);
      waiting = 0;
    }
    if (!is_usual)
      for (const Bytes features : sections.features) parse_row(features, row, &before_first_);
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
