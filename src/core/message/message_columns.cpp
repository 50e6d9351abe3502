#include "message/message_columns.h"

#include "message/reader.h"

namespace bale::message {
namespace {

using columns::Class;
using columns::Column;
using columns::Dtype;
using columns::Field;
using columns::Fields;
using columns::Kind;
using columns::Slot;

constexpr size_t kStripRows = 24;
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

// The commonest values, a float or a small count after a short key, with few branches. Returns how many rows had one.
template <Type kType>
size_t take_numbers(std::string_view name, std::span<Row> rows, uint64_t* words) {
  const size_t size = name.size() + 1;
  uint8_t key[16] = {uint8_t(0xa0 | name.size())}, used[16] = {};
  copy_bytes(key + 1, as_bytes(name));
  std::memset(used, 0xff, size);
  const uint64_t head[] = {load<uint64_t>(key), load<uint64_t>(key + 8)};
  const uint64_t mask[] = {load<uint64_t>(used), load<uint64_t>(used + 8)};
  size_t done = 0;
  for (Row& row : rows) {
    const uint8_t* const at = row.reader.rest().data();
    if (row.reader.rest().size() < 25 ||
        ((load<uint64_t>(at) & mask[0]) ^ head[0]) | ((load<uint64_t>(at + 8) & mask[1]) ^ head[1]))
      break;
    const unsigned tag = at[size];
    const uint64_t bits = __builtin_bswap64(load<uint64_t>(at + size + 1));
    if constexpr (kType == Type::Float) {
      if (tag != 0xcb) break;
      row.reader.take(size + 9);
      words[done++] = bits;
    } else {
      const uint64_t is_wide = -uint64_t(tag - 0xcc < 3);
      if ((tag & ~is_wide) >= 0x80) break;
      const size_t width = (size_t{1} << (tag & 3)) & is_wide;
      row.reader.take(size + 1 + width);
      words[done++] = (bits >> ((64 - 8 * width) & 63) & is_wide) | (tag & ~is_wide);
    }
  }
  return done;
}

class Parser {
 public:
  // Records with a key that is not text become values of the kind Other, but only if `has_odd_key` says so ahead.
  Parser(const Selection& selection, bool keeps_tensors, std::vector<bool>& has_odd_key)
      : selection_(selection), keeps_tensors_(keeps_tensors), has_odd_key_(has_odd_key) {}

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
    const Token token = reader.next();
    switch (token.type) {
      case Type::Nil: slot.add(columns::kNone, index); break;
      case Type::Bool: slot.add(columns::kBools, index).numbers.add(uint8_t(token.word)); break;
      case Type::Integer: slot.add(columns::kIntegers, index).numbers.add(token.word); break;
      case Type::Float: slot.add(columns::kFloats, index).numbers.add(token.word); break;
      case Type::Text: slot.add(columns::kText, index).spans.push_back(token.bytes); break;
      case Type::Binary: slot.add(columns::kBytes, index).spans.push_back(token.bytes); break;
      default: add_composite(slot, index, row, reader, token, start, depth);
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
    others.spans.push_back(row.message);
    others.spans.push_back(part);
    others.words.push_back(int64_t(data_offset));
  }

  void add_dict(Column& dicts, uint64_t size, Row& row, Reader& reader, int depth) {
    check_depth(depth);
    for (; size; --size)
      if (const Field* field = add_pair(*dicts.fields, dicts.rows.count() - 1, row, reader, depth))
        dicts.note_key(*field);
    dicts.end_keys();
  }

  // Returns the field, unless the key is odd.
  [[gnu::always_inline]] Field* add_pair(Fields& fields, size_t index, Row& row, Reader& reader, int depth) {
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
    if (field.wanted == Wanted::No || token.type != Type::Map) return skip(token, reader, row.data, depth);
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
        strings.spans.push_back(row.claim(blob.next_count()));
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

  static bool add_media(Slot& slot, size_t index, Row& row, Reader parts) {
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
    const Bytes file = is_blob ? row.claim(Reader(state.bytes.subspan(1)).next_count()) : state.bytes;
    slot.add({Kind::Strings, cls}, index).spans.push_back(file);
    return true;
  }

  static size_t add_numbers(Field& field, std::span<Row> rows, size_t first) {
    Column* const column = field.slot.first();
    if (!column || field.name.size() > 15 || field.rows_end > first) return 0;
    uint64_t words[kStripRows];
    size_t done = 0;
    if (column->type == columns::kFloats) done = take_numbers<Type::Float>(field.name, rows, words);
    if (column->type == columns::kIntegers) done = take_numbers<Type::Integer>(field.name, rows, words);
    column->rows.add(first, done);
    copy_bytes(column->numbers.extend(8 * done), {reinterpret_cast<const uint8_t*>(words), 8 * done});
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

  // Going key by key through several rows, for as long as they agree, lets the processor work on many values at once.
  void add_strip(std::span<Row> rows) {
    Column& dicts = records_.column(columns::kDict);
    if (!dicts.fields) dicts.fields = std::make_unique<Fields>(&selection_);
    Fields& fields = *dicts.fields;
    const size_t first = dicts.rows.count();
    uint64_t fewest_keys = UINT64_MAX;
    for (const Row& row : rows) {
      dicts.rows.add(row.number);
      fewest_keys = std::min(fewest_keys, row.keys_left);
    }
    Field* last = &fields.start;
    size_t shared = 0, ahead = 0;
    while (shared < fewest_keys && last->next && (ahead = add_pairs(fields, *last->next, rows, first)) == rows.size()) {
      last = last->next;
      ++shared;
      ahead = 0;
    }
    Field* const last_of_those_ahead = last->next;
    for (size_t index = 0; index < rows.size(); ++index) {
      Row& row = rows[index];
      Field* previous = index < ahead ? last_of_those_ahead : last;
      for (uint64_t left = row.keys_left - shared - (index < ahead); left; --left)
        if (Field* field = add_pair(fields, first + index, row, row.reader, 1)) previous = previous->next = field;
      expect_end(row);
    }
  }

  const Selection& selection_;
  bool keeps_tensors_, has_met_odd_keys_ = false;
  std::vector<bool>& has_odd_key_;
  Slot records_;
};

}  // namespace

Slot parse_columns(std::span<const Bytes> messages, const Selection& selection, bool keeps_tensors) {
  std::vector<bool> has_odd_key(messages.size());
  Parser parser(selection, keeps_tensors, has_odd_key);
  Slot records = parser.parse(messages);
  if (parser.has_met_odd_keys()) records = Parser(selection, keeps_tensors, has_odd_key).parse(messages);
  records.finish();
  return records;
}

}  // namespace bale::message
