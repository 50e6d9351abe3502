// Columns, which parsers fill value by value without knowing the data beforehand. bale/columns/model.py mirrors them.
//
// A slot is a place in the records, such as a field or the items of a list. It has a column for each type of value
// that was found there, and each column knows its rows. So an absent value takes no room.
#pragma once

#include <memory>
#include <vector>

#include "columns/buffers.h"
#include "columns/selection.h"
#include "columns/string.h"

namespace bale::columns {

// NumPy's plain types of numbers. Messages store these codes.
enum class Dtype : uint8_t {
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float16,
  Float32,
  Float64,
  Complex64,
  Complex128
};

// Other stands for values that the bindings decode one by one.
enum class Kind : uint8_t { None, Numbers, Arrays, Strings, Lists, Dict, Tuple, Other };

// The class of the values in Python.
enum class Class : uint8_t { Plain, NumPy, Tensor, Bytes, Text, Image, Video, Audio };

struct Type {
  Kind kind;
  Class cls = Class::Plain;
  Dtype dtype = Dtype::Bool;
  // The axes of an array, or the length of a tuple.
  uint8_t rank = 0;

  bool operator==(const Type& other) const { return std::bit_cast<uint32_t>(*this) == std::bit_cast<uint32_t>(other); }
};

constexpr Type kNone{Kind::None}, kLists{Kind::Lists}, kDict{Kind::Dict}, kOther{Kind::Other};
constexpr Type kBools{Kind::Numbers, Class::Plain, Dtype::Bool};
constexpr Type kIntegers{Kind::Numbers, Class::Plain, Dtype::Int64};
constexpr Type kFloats{Kind::Numbers, Class::Plain, Dtype::Float64};
constexpr Type kBytes{Kind::Strings, Class::Bytes}, kText{Kind::Strings, Class::Text};

struct Column;

class Slot {
 public:
  Column* first() const { return first_.get(); }

  // The column of this type, which is made if need be.
  Column& column(Type type);
  // The same, with `row` added to its rows. The caller adds the value.
  Column& add(Type type, size_t row);

  // Writes all numbers that are waiting, here and below.
  void finish() const;

 private:
  Column& find_column(Type type);

  std::unique_ptr<Column> first_;
};

struct Field {
  std::string_view name;
  size_t index = 0;
  String key = {};
  Wanted wanted = Wanted::Wholly;
  // The row after the last that had this key.
  size_t rows_end = 0;
  // The field that followed this one last time.
  Field* next = nullptr;
  Slot slot = {};
  // For a field that is not wanted: where the parser keeps what it has learned about skipping it, or 0.
  size_t layout = 0;
};

// The fields of dicts, or the positions of tuples, in the order in which they appeared.
class Fields {
 public:
  // Of the names, which must outlive this, only those under `prefix` in `selection` are wanted.
  explicit Fields(const Selection* selection = nullptr, std::string prefix = "");

  const std::vector<std::unique_ptr<Field>>& all() const { return all_; }
  bool is_selective() const { return selection_ && !selection_->is_everything(); }
  Field& append(std::string_view name = {});

  // The field of this name, which is made if need be.
  Field& find(std::string_view name);

  // A view of the hash table, for the inner loops of parsers. It is valid until a field is made.
  class Table {
   public:
    // The field of this name, or null. The memory from the start of the name up to `readable_end` may be read.
    [[gnu::always_inline]] Field* find(Bytes name, const uint8_t* readable_end) const {
      if (name.size() > String::kLongestShort)
        return probe(place_of_long(name), [&](const Field& field) { return is_long_name(field.name, name); });
      const bool is_padded = readable_end - name.data() >= ptrdiff_t{sizeof(String)};
      const String key = is_padded ? String::of_padded(name.data(), name.size()) : String(name);
      return probe(place_of(key.head(), key.tail()), [&](const Field& field) { return field.key.has_words_of(key); });
    }

   private:
    friend Fields;
    size_t place_of(uint64_t head, uint64_t tail) const {
      const uint64_t sum = head * salt_[0] + tail * salt_[1];
      // Names that differ in a digit make sums in steps of one size, which would crowd together for some salts.
      return ((sum ^ sum >> 32) * salt_[0]) >> shift_;
    }

    // For a name of at least eight bytes.
    [[gnu::always_inline]] size_t place_of_long(Bytes name) const {
      uint64_t head = name.size();
      for (size_t at = 0; at + 8 < name.size(); at += 8) {
        const __uint128_t product = __uint128_t{head ^ salt_[0]} * (load<uint64_t>(&name[at]) ^ salt_[1]);
        head = uint64_t(product) ^ uint64_t(product >> 64);
      }
      return place_of(head, load<uint64_t>(name.last(8).data()));
    }

    // Compares with a name of at least eight bytes. A call to memcmp would cost more.
    [[gnu::always_inline]] static bool is_long_name(std::string_view known, Bytes name) {
      if (known.size() != name.size()) return false;
      const auto differences = [&](size_t at) {
        return load<uint64_t>(&as_bytes(known)[at]) ^ load<uint64_t>(&name[at]);
      };
      for (size_t at = 0; at + 8 < name.size(); at += 8)
        if (differences(at)) return false;
      return !differences(name.size() - 8);
    }

    template <class Test>
    [[gnu::always_inline]] Field* probe(size_t place, Test is_match) const {
      while (!is_match(*places_[place])) [[unlikely]] {
        if (places_[place] == &vacancy_) return nullptr;
        place = (place + 1) & (SIZE_MAX >> shift_);
      }
      return places_[place];
    }

    Field** places_;
    // The table has 2^(64 - shift_) places. The salt is random, so that no file can hold names chosen to collide.
    unsigned shift_ = 61;
    uint64_t salt_[2];
  };

  const Table& table() const { return table_; }

  // The field of a short name, if it is found at once. Otherwise one with another key.
  [[gnu::always_inline]] Field& guess(const String& key) const {
    return *places_[table_.place_of(key.head(), key.tail())];
  }

  // The fields of a column of dicts in `field`, which is one of these.
  Fields& under(const Field& field, Column& dicts) const;

  // Stands ahead of a row's first field.
  Field start;

 private:
  Field& insert(std::string_view name);
  void enter(Field& field);

  // Stands in the empty places of tables, and is never written to. It matches no name: its key is long, its name empty.
  static Field vacancy_;

  const Selection* selection_;
  std::string prefix_;
  std::vector<std::unique_ptr<Field>> all_;
  std::vector<Field*> places_;
  Table table_;
};

struct Column {
  explicit Column(Type type) : type(type) {}

  Type type;
  Rows rows;
  // Of Numbers and Arrays.
  Numbers numbers;
  // Of Lists, and the first axis of Arrays.
  Lengths lengths;
  // Of Strings. An Other has here, and in `words`, whatever its parser needs to decode it.
  Vector<String> strings;
  // For Arrays of several axes, each one's shape. For a Dict, see `note_key`.
  Vector<int64_t> words;
  // Of Lists.
  Slot items;
  // Of a Dict or Tuple.
  std::unique_ptr<Fields> fields;
  bool has_other_key_orders = false;
  // The next column of the same slot.
  std::unique_ptr<Column> next;

  void add_shape(std::span<const int64_t> shape);

  // Keeps the order of each row's keys: the indices of its fields, and then -1.
  void note_key(const Field& field) {
    has_other_key_orders |= !words.empty() && words.back() > int64_t(field.index);
    words.push_back(int64_t(field.index));
  }
  void end_keys() { words.push_back(-1); }
};

[[gnu::always_inline]] inline Column& Slot::column(Type type) {
  if (first_ && first_->type == type) [[likely]]
    return *first_;
  return find_column(type);
}

[[gnu::always_inline]] inline Column& Slot::add(Type type, size_t row) {
  Column& found = column(type);
  found.rows.add(row);
  return found;
}

}  // namespace bale::columns
