#include "message/message_columns.h"

#include "message/pair_skipper.h"

namespace bale::message {
namespace {

using columns::Class;
using columns::Column;
using columns::Dtype;
using columns::Field;
using columns::Fields;
using columns::Kind;
using columns::Slot;
using columns::String;

constexpr size_t kStripRows = 32;
// Each length is a type of its own, and a slot's types are searched one by one.
constexpr size_t kLongestTuple = 64;

// A message that is partly parsed.
struct Row {
  Bytes message;
  Reader reader{Bytes()};
  DataCursor data{};
  size_t number = 0;
  // Of the record's dict.
  uint64_t keys_left = 0;

  Bytes claim(uint64_t size) { return message.subspan(data.claim(size).start, size); }
};

template <size_t kItemSize>
void unpack_to(Bytes stored, std::span<uint8_t> to) {
  if (!to.empty()) unpack(stored, stored.size() / (to.size() / kItemSize), kItemSize, to.data());
}

bool is_extension(const Token& token, Extension code) {
  return token.type == Type::Extension && token.word == uint64_t(code);
}

// A short key as it is stored, in two words, and which of their bytes it takes.
struct StoredKey {
  StoredKey() = default;

  explicit StoredKey(std::string_view name) : size(name.size() + 1) {
    uint8_t key[16] = {uint8_t(0xa0 | name.size())};
    copy_bytes(key + 1, as_bytes(name));
    std::memcpy(head, key, sizeof key);
    std::memset(mask, 0xff, size);
  }

  size_t size = 0;
  uint64_t head[2] = {}, mask[2] = {};
};

// An integer from 0 to 2^32 - 1, read without a branch. Eight bytes after the tag must be readable.
struct Count {
  [[gnu::always_inline]] Count(unsigned tag, const uint8_t* after) {
    const Form form = kForms[tag];
    is_count = form.mask != 0;
    width = form.width;
    value = __builtin_bswap64(load<uint64_t>(after - 1)) >> form.shift & form.mask;
  }

  // Where the value lies in a big-endian word that begins with the tag.
  struct Form {
    uint32_t mask;
    uint16_t shift, width;
  };
  static constexpr auto kForms = [] {
    std::array<Form, 256> forms{};
    std::fill_n(forms.begin(), 0x80, Form{0x7f, 56, 0});
    forms[0xcc] = {0xff, 48, 1};
    forms[0xcd] = {0xffff, 40, 2};
    forms[0xce] = {0xffffffff, 24, 4};
    return forms;
  }();

  bool is_count;
  size_t width;
  uint64_t value;
};

// The commonest values, a float or a small count after a short key, with few branches. Returns how many rows had one.
template <Type kType, bool kHasTail>
[[gnu::noinline]] size_t take_numbers(const StoredKey& key, std::span<Row> rows, uint64_t* __restrict words) {
  const size_t size = key.size;
  const uint64_t head = key.head[0], head_mask = key.mask[0], tail = key.head[1], tail_mask = key.mask[1];
  uint64_t* word = words;
  for (Row& row : rows) {
    const Bytes rest = row.reader.rest();
    const uint8_t* const at = rest.data();
    if (rest.size() < 25 || (load<uint64_t>(at) & head_mask) != head) break;
    if (kHasTail && (load<uint64_t>(at + 8) & tail_mask) != tail) break;
    const uint8_t* const value = at + size + 1;
    if constexpr (kType == Type::Float) {
      if (value[-1] != 0xcb) break;
      *word++ = __builtin_bswap64(load<uint64_t>(value));
      row.reader.move_to(value + 8);
    } else {
      const Count count(value[-1], value);
      if (!count.is_count) break;
      *word++ = count.value;
      row.reader.move_to(value + count.width);
    }
  }
  return size_t(word - words);
}

template <Type kType>
size_t take_numbers(const StoredKey& key, std::span<Row> rows, uint64_t* words) {
  return key.size > 8 ? take_numbers<kType, true>(key, rows, words) : take_numbers<kType, false>(key, rows, words);
}

// Adds the commonest pairs, a short key that is known and wanted with a number or a short text, until another kind
// comes. Those are most of a table with gaps, and need no check of bounds so far from the end. Returns the last field.
[[gnu::noinline]] Field* add_short_pairs(const Fields& fields, size_t index, Row& row, Field* last) {
  constexpr size_t kReach = 2 * (1 + sizeof(String));
  const Bytes rest = row.reader.rest();
  if (rest.size() <= kReach) return last;
  const uint8_t *at = rest.data(), *const limit = &rest[rest.size() - kReach];
  uint64_t left = row.keys_left;
  for (; left && at < limit; --left) {
    const size_t key_size = at[0] ^ 0xa0u;
    if (key_size > String::kLongestShort) break;
    const String key = String::of_padded(at + 1, key_size);
    Field& field = fields.guess(key);
    if (!field.key.has_words_of(key) || field.rows_end > index || field.wanted != Wanted::Wholly) break;
    const uint8_t* const value = at + 2 + key_size;
    const unsigned tag = value[-1];
    if (const size_t size = tag ^ 0xa0u; size <= String::kLongestShort) {
      field.slot.add(columns::kText, index).strings.push_back(String::of_padded(value, size));
      at = value + size;
    } else if (tag == 0xcb) {
      field.slot.add(columns::kFloats, index).numbers.add(__builtin_bswap64(load<uint64_t>(value)));
      at = value + 8;
    } else if (const Count count(tag, value); count.is_count) {
      field.slot.add(columns::kIntegers, index).numbers.add(count.value);
      at = value + count.width;
    } else if (tag == 0xc0) {
      field.slot.add(columns::kNone, index);
      at = value;
    } else {
      break;
    }
    field.rows_end = index + 1;
    last = last->next = &field;
  }
  row.keys_left = left;
  row.reader.move_to(at);
  return last;
}

class Parser {
 public:
  // Records with a key that is not text become values of the kind Other, but only if `has_odd_key` says so ahead.
  Parser(const Selection& selection, bool keeps_tensors, const DetachedBlobs& detached, std::vector<bool>& has_odd_key)
      : selection_(selection), detached_(detached), keeps_tensors_(keeps_tensors), has_odd_key_(has_odd_key) {}

  // Whether the columns are wrong, because `has_odd_key` has changed.
  bool has_met_odd_keys() const { return has_met_odd_keys_; }

  Slot parse(std::span<const Bytes> messages) {
    Row strip[kStripRows];
    size_t waiting = 0;
    for (size_t number = 0; number < messages.size(); ++number) {
      prefetch_ahead(messages, number);
      const Bytes message = messages[number], structure = structure_of(message);
      Row& row =
          strip[waiting] = {message, Reader(structure), {kHeaderSize + structure.size(), message.size()}, number};
      if (has_odd_key_[number]) {
        add_other(records_, number, row, {}, 0);
      } else if (!structure.empty() && is_map(structure[0])) {
        row.keys_left = row.reader.next().word;
        ++waiting;
      } else {
        if (!selection_.is_everything()) fail(Fault::Schema, "fields= needs records that are dicts");
        add_value(records_, number, row, row.reader, 0);
        expect_end(row);
      }
      if (waiting && (waiting == kStripRows || number == 0 || number + 1 == messages.size()))
        add_strip({strip, std::exchange(waiting, 0)});
    }
    return std::move(records_);
  }

 private:
  static bool is_map(uint8_t tag) { return tag >> 4 == 8 || tag == 0xde || tag == 0xdf; }

  static void expect_end(const Row& row) {
    if (!row.reader.done()) fail(Fault::Corrupt, "the message's structure holds more than one value");
    row.data.expect_end();
  }

  // Adds the next value of `reader`, which reads `row`, to `slot` at `index`.
  [[gnu::always_inline]] void add_value(Slot& slot, size_t index, Row& row, Reader& reader, int depth) {
    const uint8_t* const start = reader.rest().data();
    const auto [type, word, bytes] = reader.next();
    switch (type) {
      case Type::Nil: slot.add(columns::kNone, index); break;
      case Type::Bool: slot.add(columns::kBools, index).numbers.add(uint8_t(word)); break;
      case Type::Integer: slot.add(columns::kIntegers, index).numbers.add(word); break;
      case Type::Float: slot.add(columns::kFloats, index).numbers.add(word); break;
      case Type::Text: slot.add(columns::kText, index).strings.push_back(String(bytes)); break;
      case Type::Binary: slot.add(columns::kBytes, index).strings.push_back(String(bytes)); break;
      default: add_composite(slot, index, row, reader, {type, word, bytes}, start, depth);
    }
  }

  [[gnu::noinline]] void add_composite(Slot& slot, size_t index, Row& row, Reader& reader, const Token& token,
                                       const uint8_t* start, int depth) {
    if (token.type == Type::List) {
      check_depth(depth + 1);
      Column& lists = slot.add(columns::kLists, index);
      const size_t first = lists.lengths.total();
      for (size_t item = 0; item < token.word; ++item) add_value(lists.items, first + item, row, reader, depth + 1);
      lists.lengths.add(token.word);
    } else if (token.type == Type::Map) {
      Column& dicts = slot.add(columns::kDict, index);
      if (!dicts.fields) dicts.fields = std::make_unique<Fields>();
      add_dict(dicts, token.word, row, reader, depth + 1);
    } else if (token.type != Type::Extension || !add_extension(slot, index, row, token, depth)) {
      const uint64_t data_offset = row.data.offset;
      skip(token, reader, row.data, depth);
      add_other(slot, index, row, {start, reader.rest().data()}, data_offset);
    }
  }

  static void add_other(Slot& slot, size_t index, const Row& row, Bytes part, uint64_t data_offset) {
    Column& others = slot.add(columns::kOther, index);
    others.strings.push_back(String(row.message));
    others.strings.push_back(String(part));
    others.words.push_back(int64_t(data_offset));
  }

  void add_dict(Column& dicts, uint64_t size, Row& row, Reader& reader, int depth) {
    check_depth(depth);
    Fields& fields = *dicts.fields;
    const bool is_selective = fields.is_selective();
    for (; size; --size) {
      if (is_selective) size -= skipper_.skip(fields, reader, row.data, size, depth);
      if (!size) break;
      if (const Field* field = add_pair(fields, dicts.rows.count() - 1, row, reader, depth)) dicts.note_key(*field);
    }
    dicts.end_keys();
  }

  // Returns the field, unless the key is odd.
  [[gnu::noinline]] Field* add_pair(Fields& fields, size_t index, Row& row, Reader& reader, int depth) {
    const Token key = reader.next();
    if (key.type != Type::Text) [[unlikely]] {
      has_odd_key_[row.number] = has_met_odd_keys_ = true;
      skip(key, reader, row.data, depth);
      skip(reader.next(), reader, row.data, depth);
      return nullptr;
    }
    Field& field = fields.find(as_text(key.bytes));
    add_field(fields, field, index, row, reader, depth);
    return &field;
  }

  [[gnu::always_inline]] void add_field(Fields& fields, Field& field, size_t index, Row& row, Reader& reader,
                                        int depth) {
    if (field.rows_end > index) fail(Fault::Corrupt, "a dict in the message repeats a key");
    field.rows_end = index + 1;
    if (field.wanted == Wanted::Wholly) add_value(field.slot, index, row, reader, depth);
    else add_wanted_part(fields, field, index, row, reader, depth);
  }

  [[gnu::noinline]] void add_wanted_part(Fields& fields, Field& field, size_t index, Row& row, Reader& reader,
                                         int depth) {
    const Token token = reader.next();
    if (token.type != Type::Map) return skip(token, reader, row.data, depth);
    Column& dicts = field.slot.add(columns::kDict, index);
    fields.under(field, dicts);
    add_dict(dicts, token.word, row, reader, depth + 1);
  }

  // Each of the following returns false, having claimed no data, if no column is made for the value.

  bool add_extension(Slot& slot, size_t index, Row& row, const Token& token, int depth) {
    const Bytes payload = token.bytes;
    switch (Extension(token.word)) {
      case Extension::Array: return add_array(slot, index, row, ArrayHeader(payload));
      case Extension::Tuple: return add_tuple(slot, index, row, Reader(payload), depth + 1);
      case Extension::Object: return add_media(slot, index, row, Reader(payload));
      case Extension::Scalar:
        if (payload.empty() || payload[0] >= kPlainDtypes || payload.size() != 1u + kItemSizes[payload[0]]) break;
        slot.add({Kind::Numbers, Class::NumPy, Dtype(payload[0])}, index)
            .numbers.add_run(payload.subspan(1), payload.size() - 1);
        return true;
      case Extension::Blob: {
        Reader blob(payload);
        Column& strings = slot.add(blob.take(1)[0] ? columns::kText : columns::kBytes, index);
        strings.strings.push_back(claim_blob(row, blob.next_count()));
        return true;
      }
      default: break;
    }
    return false;
  }

  bool add_array(Slot& slot, size_t index, Row& row, const ArrayHeader& header) const {
    if (header.code >= kPlainDtypes || header.flags & (kFortran | kBigEndian)) return false;
    const Class cls = header.flags & kTensor && keeps_tensors_ ? Class::Tensor : Class::NumPy;
    Column& arrays = slot.add({Kind::Arrays, cls, Dtype(header.code), uint8_t(header.rank)}, index);
    arrays.add_shape({header.shape, header.rank});
    const Bytes stored = row.claim(header.stored_size);
    if (const size_t width = packed_width(header.flags))
      arrays.numbers.add_run(stored, stored.size() / width * header.item_size,
                             header.item_size == 4 ? unpack_to<4> : unpack_to<8>);
    else arrays.numbers.add_run(stored, stored.size());
    return true;
  }

  bool add_tuple(Slot& slot, size_t index, Row& row, Reader items, int depth) {
    const Token list = items.next();
    if (list.type != Type::List || list.word > kLongestTuple) return false;
    check_depth(depth);
    Column& tuples = slot.add({Kind::Tuple, Class::Plain, {}, uint8_t(list.word)}, index);
    if (!tuples.fields) tuples.fields = std::make_unique<Fields>();
    while (tuples.fields->all().size() < list.word) tuples.fields->append();
    for (const auto& field : tuples.fields->all()) add_value(field->slot, tuples.rows.count() - 1, row, items, depth);
    if (!items.done()) fail(Fault::Corrupt, "a container in the message is longer than its items");
    return true;
  }

  String claim_blob(Row& row, uint64_t size) const {
    const Bytes blob = row.claim(size);
    const auto found = size ? detached_.find(blob.data()) : detached_.end();
    return found == detached_.end() ? String(blob) : String::of_object(found->second);
  }

  bool add_media(Slot& slot, size_t index, Row& row, Reader parts) const {
    const Token list = parts.next();
    if (list.type != Type::List || list.word != 2) return false;
    const Token name = parts.next();
    const std::string_view text = name.type == Type::Text ? as_text(name.bytes) : "";
    const Class cls = text == "bale.Image"   ? Class::Image
                      : text == "bale.Video" ? Class::Video
                      : text == "bale.Audio" ? Class::Audio
                                             : Class::Plain;
    if (cls == Class::Plain) return false;
    const Token state = parts.next();
    const bool is_blob = is_extension(state, Extension::Blob) && !state.bytes.empty() && state.bytes[0] == 0;
    if (!parts.done() || (state.type != Type::Binary && !is_blob)) return false;
    const String file = is_blob ? claim_blob(row, Reader(state.bytes.subspan(1)).next_count()) : String(state.bytes);
    slot.add({Kind::Strings, cls}, index).strings.push_back(file);
    return true;
  }

  size_t add_numbers(Field& field, std::span<Row> rows, size_t first) {
    Column* const column = field.slot.first();
    if (!column || field.name.size() > 15 || field.rows_end > first) return 0;
    if (column->type != columns::kFloats && column->type != columns::kIntegers) return 0;
    if (keys_.size() <= field.index) keys_.resize(2 * field.index + 1);
    StoredKey& key = keys_[field.index];
    if (!key.size) key = StoredKey(field.name);
    auto* const words = reinterpret_cast<uint64_t*>(column->numbers.extend(8 * rows.size()));
    const size_t done = column->type == columns::kFloats ? take_numbers<Type::Float>(key, rows, words)
                                                         : take_numbers<Type::Integer>(key, rows, words);
    column->numbers.drop(8 * (rows.size() - done));
    column->rows.add(first, done);
    field.rows_end = first + done;
    return done;
  }

  // Takes a pair from each row for as long as it has this key, and returns how many rows that was.
  size_t add_pairs(Fields& fields, Field& field, std::span<Row> rows, size_t first) {
    size_t done = add_numbers(field, rows, first);
    for (; done < rows.size(); ++done) {
      Row& row = rows[done];
      Reader ahead = row.reader;
      const Token key = ahead.next();
      if (key.type != Type::Text || !same_name(as_text(key.bytes), field.name)) break;
      row.reader = ahead;
      add_field(fields, field, first + done, row, row.reader, 1);
    }
    return done;
  }

  // Adds the pairs that are left of a record, after the field `last`.
  void add_rest(Fields& fields, size_t index, Row& row, Field* last) {
    while (row.keys_left) {
      last = add_short_pairs(fields, index, row, last);
      if (fields.is_selective()) row.keys_left -= skipper_.skip(fields, row.reader, row.data, row.keys_left, 1);
      if (!row.keys_left) break;
      --row.keys_left;
      if (Field* const field = add_pair(fields, index, row, row.reader, 1)) last = last->next = field;
    }
  }

  // Moves each row to its next wanted key, after `taken` pairs that `keys_left` still counts. The first row stands for
  // the others: if it has nothing to skip, they are left alone, and the result is false.
  bool skip_unwanted(Fields& fields, std::span<Row> rows, size_t taken) {
    for (Row& row : rows) {
      const size_t size_before = row.reader.rest().size();
      const uint64_t skipped = skipper_.skip(fields, row.reader, row.data, row.keys_left - taken, 1);
      if (!skipped && &row == rows.data()) return false;
      row.keys_left -= skipped;
      // The processor cannot follow so many rows at once. The next stretch may be as long as this one.
      const Bytes rest = row.reader.rest();
      const size_t reach = std::min({size_before - rest.size() + 64, rest.size(), size_t{1024}});
      for (size_t at = 64; at < reach; at += 64) prefetch(&rest[at]);
    }
    return true;
  }

  static uint64_t fewest_keys_of(std::span<const Row> rows) {
    return std::ranges::min_element(rows, {}, &Row::keys_left)->keys_left;
  }

  // Going key by key through several rows, for as long as they agree, lets the processor work on many values at once.
  void add_strip(std::span<Row> rows) {
    Column& dicts = records_.column(columns::kDict);
    if (!dicts.fields) dicts.fields = std::make_unique<Fields>(&selection_);
    Fields& fields = *dicts.fields;
    const size_t first = dicts.rows.count();
    for (const Row& row : rows) dicts.rows.add(row.number);
    uint64_t fewest_keys = fewest_keys_of(rows);
    Field* last = &fields.start;
    size_t shared = 0, ahead = 0;
    while (last->next) {
      if (fields.is_selective() && skip_unwanted(fields, rows, shared)) fewest_keys = fewest_keys_of(rows);
      if (shared == fewest_keys) break;
      ahead = add_pairs(fields, *last->next, rows, first);
      if (ahead < rows.size()) break;
      last = last->next;
      ++shared;
      ahead = 0;
    }
    Field* const last_of_those_ahead = last->next;
    for (size_t index = 0; index < rows.size(); ++index) {
      Row& row = rows[index];
      row.keys_left -= shared + (index < ahead);
      add_rest(fields, first + index, row, index < ahead ? last_of_those_ahead : last);
      expect_end(row);
    }
  }

  const Selection& selection_;
  const DetachedBlobs& detached_;
  bool keeps_tensors_, has_met_odd_keys_ = false;
  std::vector<bool>& has_odd_key_;
  Slot records_;
  PairSkipper skipper_;
  // By the index of the field.
  std::vector<StoredKey> keys_;
};

}  // namespace

Slot parse_columns(std::span<const Bytes> messages, const Selection& selection, bool keeps_tensors,
                   const DetachedBlobs& detached) {
  std::vector<bool> has_odd_key(messages.size());
  Parser parser(selection, keeps_tensors, detached, has_odd_key);
  Slot records = parser.parse(messages);
  if (parser.has_met_odd_keys()) records = Parser(selection, keeps_tensors, detached, has_odd_key).parse(messages);
  records.finish();
  return records;  // NOLINT(clang-analyzer-core.StackAddressEscape): only the parsers refer to `has_odd_key`.
}

}  // namespace bale::message
