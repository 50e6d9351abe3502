#include "formats/tfrecord/example_columns.h"

#include <unordered_map>

#include "formats/tfrecord/entry_queues.h"
#include "formats/tfrecord/example.h"

namespace bale::tfrecord {
namespace {

using columns::Column;
using columns::Field;
using columns::Fields;
using columns::Slot;
using columns::String;
using columns::Type;
using Entries = std::span<const EntryQueues::Entry>;
using Messages = std::span<const EntryQueues::Message>;

constexpr Type kFloatArrays{columns::Kind::Arrays, columns::Class::NumPy, columns::Dtype::Float32, 1};
constexpr Type kIntegerArrays{columns::Kind::Arrays, columns::Class::NumPy, columns::Dtype::Int64, 1};
// An entry of one number, less its key and its value: `0a L 0a K key 12 n+4 kind n+2 0a n`.
constexpr size_t kEntryOverhead = 10;
// So many rows of a kilobyte stay in the nearest caches.
constexpr size_t kStripRows = 32;

void decode_varints(Bytes stored, std::span<uint8_t> to) {
  varints.decode(stored, {reinterpret_cast<int64_t*>(to.data()), to.size() / 8});
}

// The bytes that precede the value in an entry of one number, as three overlapping words for each size of value.
struct Pattern {
  Pattern(std::string_view name, Kind kind) : kind(kind), size(name.size() + kEntryOverhead) {
    uint8_t bytes[kEntryOverhead + kLongestName] = {0x0a, 0, 0x0a, uint8_t(name.size())};
    uint8_t* const header = copy_bytes(bytes + 4, as_bytes(name));
    for (size_t n = 1; n <= 8; ++n) {
      bytes[1] = uint8_t(size - 2 + n);
      const uint64_t word = ShortEntry::header_of(kind) + n * ShortEntry::kHeaderStep;
      std::memcpy(header, &word, 6);
      words[n - 1] = {load<uint64_t>(bytes), load<uint64_t>(bytes + size / 2 - 4), load<uint64_t>(bytes + size - 8)};
    }
  }

  static constexpr size_t kLongestName = 100;
  Kind kind;
  size_t size;
  std::array<uint64_t, 4> words[8] = {};
};

// What is left to parse of a row.
struct Rest {
  const uint8_t *at, *end;

  Bytes bytes() const { return {at, end}; }
};

// Takes an entry from each row for as long as it is this key with one number, and returns how many rows that was.
// Two words cover a name of up to 6 bytes, and three one of up to 14.
template <Kind kKind, size_t kWords, class Word>
[[gnu::noinline]] size_t take_numbers(const Pattern& pattern, std::string_view name, std::span<Rest> rests,
                                      Word* __restrict words) {
  const size_t size = pattern.size;
  Word* word = words;
  for (Rest& rest : rests) {
    const uint8_t* const at = rest.at;
    if (size_t(rest.end - at) <= size) break;
    const size_t n = kKind == Kind::Float ? 4 : at[size - 1];
    if (n - 1 >= 8 || size + n > size_t(rest.end - at)) break;
    const uint8_t* const end = at + size + n;
    const auto& expected = pattern.words[n - 1];
    if (load<uint64_t>(at) != expected[0] || load<uint64_t>(at + size - 8) != expected[2]) break;
    if (kWords == 3 && load<uint64_t>(at + size / 2 - 4) != expected[1]) break;
    if (kWords > 3 && !same_name(as_text({at + 4, name.size()}), name)) break;
    const uint64_t value = load<uint64_t>(end - 8) >> (64 - 8 * n);
    if (kKind == Kind::Int64 && !is_one_varint(value, n)) break;
    *word++ = Word(value);
    rest.at = end;
  }
  return size_t(word - words);
}

template <Kind kKind, class Word>
size_t take_numbers(const Pattern& pattern, std::string_view name, std::span<Rest> rests, Word* words) {
  if (pattern.size <= 16) return take_numbers<kKind, 2>(pattern, name, rests, words);
  return pattern.size <= 24 ? take_numbers<kKind, 3>(pattern, name, rests, words)
                            : take_numbers<kKind, 4>(pattern, name, rests, words);
}

// Takes the value of each entry for as long as it is one number or string of this kind, and returns how many
// entries that was. An integer is left as its varint.
template <Kind kKind, class Value>
[[gnu::noinline]] size_t take_single_values(Messages messages, Entries entries, size_t key_size,
                                            Value* __restrict values, int64_t* __restrict rows) {
  constexpr size_t kMinBytes = kKind == Kind::Bytes ? 0 : 1, kMaxBytes = kKind == Kind::Bytes ? 127 : 8;
  const auto head = uint32_t(0x000a000a | key_size << 24);
  Value* value = values;
  for (const EntryQueues::Entry entry : entries) {
    const EntryQueues::Message& message = messages[entry.message];
    const uint8_t* const at = message.bytes.data() + entry.offset;
    *rows++ = int64_t(message.row);
    const size_t size = at[1] - key_size - (kEntryOverhead - 2);
    if (kKind == Kind::Float ? size != 4 : size - kMinBytes > kMaxBytes - kMinBytes) break;
    if (at[1] >= 0x80 || (load<uint32_t>(at) & 0xffff00ff) != head) break;
    const uint8_t* const run = at + kEntryOverhead + key_size;
    if (load<uint64_t>(run - 8) >> 16 != ShortEntry::header_of(kKind) + size * ShortEntry::kHeaderStep) break;
    if constexpr (kKind == Kind::Bytes) {
      const bool is_padded =
          size <= String::kLongestShort && std::to_address(message.bytes.end()) - run >= ptrdiff_t{sizeof(String)};
      *value++ = is_padded ? String::of_padded(run, size) : String({run, size});
    } else {
      const uint64_t word = load<uint64_t>(run + size - 8) >> (64 - 8 * size);
      if (kKind == Kind::Int64 && !is_one_varint(word, size)) break;
      *value++ = Value(word);
    }
  }
  return size_t(value - values);
}

class Parser {
 public:
  // Of a key that a record repeats, the last value counts. Knowing that ahead `expects_repeats`, which is slower.
  Parser(const Selection& selection, bool expects_repeats)
      : expects_repeats_(expects_repeats),
        root_(result_.records.column(columns::kDict)),
        root_queues_(*(root_.fields = std::make_unique<Fields>(&selection))) {}

  // Whether the columns are wrong, because a key was repeated unexpectedly.
  bool has_met_repeats() const { return has_met_repeats_; }

  ExampleColumns parse(std::span<const Bytes> payloads) {
    root_.rows.add(0, payloads.size());
    Rest strip[kStripRows];
    size_t waiting = 0;
    for (size_t row = 0; row < payloads.size() && !has_met_repeats_; ++row) {
      prefetch_ahead(payloads, row);
      sections_.split(payloads[row]);
      const bool is_usual = sections_.features.size() == 1 && !sections_.is_sequence() && !expects_repeats_;
      if (is_usual) strip[waiting++] = {sections_.features[0].data(), std::to_address(sections_.features[0].end())};
      if (waiting && (!is_usual || waiting == kStripRows || row == 0 || row + 1 == payloads.size())) {
        add_strip({strip, waiting}, row + is_usual - waiting);
        waiting = 0;
      }
      if (sections_.is_sequence()) add_sequence_example(row);
      else if (!is_usual) add_sections(root_queues_, row);
    }
    drain(root_queues_);
    if (context_queues_) drain(*context_queues_);
    return std::move(result_);
  }

 private:
  // Whether the field's value in `row` should be added.
  bool claim(Field& field, size_t row) {
    if (field.wanted != Wanted::Wholly) return false;
    if (field.rows_end > row) [[unlikely]] {
      has_met_repeats_ = true;
      return false;
    }
    field.rows_end = row + 1;
    return true;
  }

  [[gnu::always_inline]] static void add_number(Slot& slot, size_t row, Kind kind, uint64_t word) {
    Column& column = slot.add(kind == Kind::Float ? kFloatArrays : kIntegerArrays, row);
    column.lengths.add(1);
    if (kind == Kind::Float) column.numbers.add(uint32_t(word));
    else column.numbers.add(join_septets(word));
  }

  static void add_strings(Column& lists, std::span<const Bytes> values) {
    if (!values.empty()) {
      Column& items = lists.items.column(columns::kBytes);
      items.rows.add(lists.lengths.total(), values.size());
      const uint8_t* const end = std::to_address(values.back().end());
      for (String* to = items.strings.extend(values.size()); const Bytes value : values) {
        const bool is_padded = value.size() <= String::kLongestShort && end - value.data() >= ptrdiff_t{sizeof(String)};
        *to++ = is_padded ? String::of_padded(value.data(), value.size()) : String(value);
      }
    }
    lists.lengths.add(values.size());
  }

  void add_feature(Slot& slot, size_t row, const Feature& feature) {
    if (feature.is_one_number) {
      add_number(slot, row, feature.kind, feature.word);
    } else if (feature.kind == Kind::Bytes) {
      add_strings(slot.add(columns::kLists, row), parser_.runs(feature));
    } else {
      add_runs(slot, row, feature);
    }
  }

  void add_runs(Slot& slot, size_t row, const Feature& feature) {
    if (feature.kind == Kind::None) {
      slot.add(columns::kNone, row);
      return;
    }
    const bool is_float = feature.kind == Kind::Float;
    Column& column = slot.add(is_float ? kFloatArrays : kIntegerArrays, row);
    size_t length = 0;
    for (const Bytes run : parser_.runs(feature)) {
      const size_t count = is_float ? run.size() / 4 : varints.count(run);
      column.numbers.add_run(run, is_float ? run.size() : 8 * count, is_float ? nullptr : decode_varints);
      length += count;
    }
    column.lengths.add(length);
  }

  // Queues what is left of a row's features, after the field `last`.
  void queue_features(EntryQueues& queues, Bytes features, size_t row, Field* last) {
    queues.begin_message({features, row});
    for (Bytes rest = features; !rest.empty();) {
      last = queues.push_short_entries(rest, last);
      if (rest.empty()) break;
      const Bytes entry = rest;
      rest = parser_.parse_field(rest, [&](std::string_view name) -> Feature* {
        last = last->next = &queues.fields().find(name);
        if (claim(*last, row)) queues.push(*last, entry);
        return nullptr;
      });
    }
    if (last == &queues.fields().start && !features.empty()) fail(Fault::Format, "it has only unknown fields");
    if (queues.messages().size() == EntryQueues::kMaxMessages) drain(queues);
  }

  // Adds entries for as long as they have one value of the field's first type, and returns how many that was.
  static size_t add_single_values(Field& field, Messages messages, Entries entries) {
    Column* const column = field.slot.first();
    if (!column || column->lengths.first() != 1) return 0;
    const size_t key_size = field.name.size(), count = entries.size();
    int64_t rows[EntryQueues::kMaxMessages];
    size_t done = 0;
    if (column->type == kFloatArrays) {
      auto* const words = reinterpret_cast<uint32_t*>(column->numbers.extend(4 * count));
      done = take_single_values<Kind::Float>(messages, entries, key_size, words, rows);
      column->numbers.drop(4 * (count - done));
    } else if (column->type == kIntegerArrays) {
      uint64_t words[EntryQueues::kMaxMessages];
      done = take_single_values<Kind::Int64>(messages, entries, key_size, words, rows);
      varints.join({words, done}, reinterpret_cast<int64_t*>(column->numbers.extend(8 * done)));
    } else {
      Column& items = column->items.column(columns::kBytes);
      done = take_single_values<Kind::Bytes>(messages, entries, key_size, items.strings.extend(count), rows);
      items.strings.drop(count - done);
      items.rows.add(column->lengths.total(), done);
    }
    column->rows.add(std::span(rows, done));
    column->lengths.add_ones(done);
    return done;
  }

  void add_queued(Field& field, Messages messages, Entries entries) {
    if (field.wanted != Wanted::Wholly) return;
    while (!entries.empty()) {
      size_t done = add_single_values(field, messages, entries);
      if (done == 0) {
        const EntryQueues::Message& message = messages[entries[0].message];
        Feature feature;
        parser_.clear();
        parser_.parse_field(message.bytes.subspan(entries[0].offset), [&](std::string_view) { return &feature; });
        add_feature(field.slot, message.row, feature);
        done = 1;
      }
      entries = entries.subspan(done);
    }
  }

  void drain(EntryQueues& queues) {
    queues.drain([&](Field& field, Entries entries) { add_queued(field, queues.messages(), entries); });
  }

  void add_sections(EntryQueues& queues, size_t row) {
    if (!expects_repeats_) {
      for (const Bytes features : sections_.features) queue_features(queues, features, row, &queues.fields().start);
      return;
    }
    std::unordered_map<Field*, Feature> latest;
    parser_.clear();
    for (const Bytes features : sections_.features)
      parser_.parse_features(features, [&](std::string_view name) {
        Field& field = queues.fields().find(name);
        return field.wanted == Wanted::Wholly ? &latest[&field] : nullptr;
      });
    // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): each feature goes to a column of its own.
    for (const auto& [field, feature] : latest) add_feature(field->slot, row, feature);
  }

  // Adds a dict to the field `name` of the record. Returns its fields, and its row among such dicts.
  std::pair<Fields&, size_t> add_section(std::string_view name, size_t row) {
    Field& field = root_.fields->find(name);
    Column& dicts = field.slot.add(columns::kDict, row);
    return {root_.fields->under(field, dicts), dicts.rows.count() - 1};
  }

  void add_sequence_example(size_t row) {
    result_.has_sequences = true;
    const auto [context, context_row] = add_section("context", row);
    if (!context_queues_) context_queues_.emplace(context);
    add_sections(*context_queues_, context_row);
    const auto [fields, lists_row] = add_section("feature_lists", row);
    const std::vector<FeatureList> lists = find_feature_lists(sections_);
    for (const FeatureList& list : lists) fields.find(list.key);  // Fields keep the order in which they appear.
    for (auto list = lists.rbegin(); list != lists.rend(); ++list) {
      Field& field = fields.find(list->key);
      if (field.wanted != Wanted::Wholly || std::exchange(field.rows_end, lists_row + 1) > lists_row) continue;
      Column& steps = field.slot.add(columns::kLists, lists_row);
      size_t step_row = steps.lengths.total();
      parser_.parse_steps(*list, [&](const Feature& step) {
        add_feature(steps.items, step_row++, step);
        parser_.clear();
      });
      steps.lengths.add(step_row - steps.lengths.total());
    }
  }

  // Null unless the field's first values were single numbers.
  const Pattern* pattern_of(const Field& field) {
    const Column* const column = field.slot.first();
    if (!column || column->type.kind != columns::Kind::Arrays || column->lengths.first() != 1) return nullptr;
    if (field.name.size() > Pattern::kLongestName) return nullptr;
    if (patterns_.size() <= field.index) patterns_.resize(root_.fields->all().size());
    auto& pattern = patterns_[field.index];
    const Kind kind = column->type == kFloatArrays ? Kind::Float : Kind::Int64;
    if (!pattern) pattern = std::make_unique<Pattern>(field.name, kind);
    return pattern.get();
  }

  size_t add_single_numbers(Field& field, const Pattern& pattern, std::span<Rest> rests, size_t first_row) {
    Column& column = *field.slot.first();
    size_t done = 0;
    if (pattern.kind == Kind::Float) {
      auto* const words = reinterpret_cast<uint32_t*>(column.numbers.extend(4 * rests.size()));
      done = take_numbers<Kind::Float>(pattern, field.name, rests, words);
      column.numbers.drop(4 * (rests.size() - done));
    } else {
      uint64_t words[kStripRows];
      done = take_numbers<Kind::Int64>(pattern, field.name, rests, words);
      varints.join({words, done}, reinterpret_cast<int64_t*>(column.numbers.extend(8 * done)));
    }
    column.rows.add(first_row, done);
    column.lengths.add_ones(done);
    field.rows_end = first_row + done;
    return done;
  }

  // Takes an entry from each row for as long as it has this key, and returns how many rows that was.
  size_t add_entries(Field& field, std::span<Rest> rests, size_t first_row) {
    // Earlier rows must come first in the columns.
    if (const Entries queued = root_queues_.take(field); !queued.empty())
      add_queued(field, root_queues_.messages(), queued);
    const Pattern* const pattern = field.rows_end <= first_row ? pattern_of(field) : nullptr;
    size_t done = pattern ? add_single_numbers(field, *pattern, rests, first_row) : 0;
    parser_.clear();
    for (; done < rests.size() && !rests[done].bytes().empty(); ++done) {
      Feature feature;
      bool is_key = false, is_claimed = false;
      const Bytes rest = parser_.parse_field(rests[done].bytes(), [&](std::string_view name) {
        is_key = same_name(name, field.name);
        is_claimed = is_key && claim(field, first_row + done);
        return is_claimed ? &feature : nullptr;
      });
      if (!is_key) break;
      rests[done].at = rest.data();
      if (is_claimed) add_feature(field.slot, first_row + done, feature);
    }
    return done;
  }

  // Rows often have the keys of the row before. Going key by key through several rows keeps a key's pattern in
  // registers, and lets the processor work on many entries at once, where within a row each waits for the one before.
  void add_strip(std::span<Rest> rests, size_t first_row) {
    Field* last = &root_.fields->start;
    size_t ahead = 0;
    while (last->next && (ahead = add_entries(*last->next, rests, first_row)) == rests.size()) {
      last = last->next;
      ahead = 0;
    }
    Field* const last_of_those_ahead = last->next;
    for (size_t row = 0; row < rests.size(); ++row)
      if (!rests[row].bytes().empty())
        queue_features(root_queues_, rests[row].bytes(), first_row + row, row < ahead ? last_of_those_ahead : last);
  }

  bool expects_repeats_, has_met_repeats_ = false;
  ExampleColumns result_;
  Column& root_;
  EntryQueues root_queues_;
  std::optional<EntryQueues> context_queues_;
  FeatureParser parser_;
  Sections sections_;
  // By the index of the field.
  std::vector<std::unique_ptr<Pattern>> patterns_;
};

}  // namespace

ExampleColumns parse_columns(std::span<const Bytes> payloads, const Selection& selection) {
  Parser parser(selection, false);
  ExampleColumns parsed = parser.parse(payloads);
  if (parser.has_met_repeats()) parsed = Parser(selection, true).parse(payloads);
  parsed.records.finish();
  return parsed;
}

}  // namespace bale::tfrecord
