// Columns, which parsers fill value by value without knowing the data beforehand. bale/columns/model.py mirrors them.
//
// A slot is a place in the records, such as a field or the items of a list. It has a column for each type of value
// that was found there, and each column knows its rows. So an absent value takes no room.
#pragma once

#include <memory>
#include <vector>

#include "columns/buffers.h"
#include "columns/selection.h"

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
  Column& add_column(Type type);

  std::unique_ptr<Column> first_;
};

struct Field {
  std::string_view name;
  size_t index = 0;
  Wanted wanted = Wanted::Wholly;
  // The row after the last that had this key.
  size_t rows_end = 0;
  // The field that followed this one last time.
  Field* next = nullptr;
  Slot slot = {};
};

// The fields of dicts, or the positions of tuples, in the order in which they appeared.
class Fields {
 public:
  // Of the names, which must outlive this, only those under `prefix` in `selection` are wanted.
  explicit Fields(const Selection* selection = nullptr, std::string prefix = "");

  const std::vector<std::unique_ptr<Field>>& all() const { return all_; }
  Field& append(std::string_view name = {});

  // The field of this name, which is made if need be.
  Field& find(std::string_view name) {
    const Digest digest = digest_of(name);
    for (size_t place = place_of(digest);; place = (place + 1) & mask_) {
      const Entry& entry = table_[place];
      if (!entry.field) [[unlikely]]
        return insert(name);
      if (entry.digest == digest && entry.field->name.size() == name.size() &&
          (name.size() <= sizeof(Digest) || entry.field->name == name))
        return *entry.field;
    }
  }

  // The fields of a column of dicts in `field`, which is one of these.
  Fields& under(const Field& field, Column& dicts) const;

  // Stands ahead of a row's first field.
  Field start;

 private:
  // Among names of one size up to 16 bytes, this is the name.
  struct Digest {
    uint64_t head = 0, tail = 0;
    bool operator==(const Digest&) const = default;
  };
  struct Entry {
    Digest digest;
    Field* field = nullptr;
  };

  static Digest digest_of(std::string_view name) {
    const size_t size = name.size();
    if (size - 4 > 12) [[unlikely]]
      return digest_of_any(name);
    // Four words that overlap cover any size from 4 to 16 without a branch.
    const uint8_t *const first = as_bytes(name).data(), *const last = first + size - 4;
    const size_t step = size >> 3 << 2;
    return {load<uint32_t>(first) | uint64_t{load<uint32_t>(first + step)} << 32,
            load<uint32_t>(last) | uint64_t{load<uint32_t>(last - step)} << 32};
  }
  static Digest digest_of_any(std::string_view name);

  static uint64_t mix(uint64_t left, uint64_t right) {
    const __uint128_t product = __uint128_t{left ^ kSalt.head} * (right ^ kSalt.tail);
    return uint64_t(product) ^ uint64_t(product >> 64);
  }
  size_t place_of(Digest digest) const { return (mix(digest.head, digest.tail) * 0x9e3779b97f4a7c15) >> 32 & mask_; }

  Field& insert(std::string_view name);
  void enter(Field& field);

  // Random, so that no file can hold names that were chosen to collide.
  static const Digest kSalt;
  const Selection* selection_;
  std::string prefix_;
  std::vector<std::unique_ptr<Field>> all_;
  std::vector<Entry> table_;
  size_t mask_;
};

struct Column {
  explicit Column(Type type) : type(type) {}

  Type type;
  std::unique_ptr<Column> next;
  Rows rows;
  // Of Numbers and Arrays.
  Numbers numbers;
  // Of Lists, and the first axis of Arrays.
  Lengths lengths;
  // Of Strings. An Other has here, and in `words`, whatever its parser needs to decode it.
  Vector<Bytes> spans;
  // For Arrays of several axes, each one's shape. For a Dict, see `note_key`.
  Vector<int64_t> words;
  // Of Lists.
  Slot items;
  // Of a Dict or Tuple.
  std::unique_ptr<Fields> fields;
  bool has_other_key_orders = false;

  void add_shape(std::span<const int64_t> shape);

  // Keeps the order of each row's keys: the indices of its fields, and then -1.
  void note_key(const Field& field) {
    has_other_key_orders |= !words.empty() && words.back() > int64_t(field.index);
    words.push_back(int64_t(field.index));
  }
  void end_keys() { words.push_back(-1); }
};

inline Column& Slot::column(Type type) {
  for (Column* column = first_.get(); column; column = column->next.get())
    if (column->type == type) return *column;
  return add_column(type);
}

inline Column& Slot::add(Type type, size_t row) {
  Column& found = column(type);
  found.rows.add(row);
  return found;
}

}  // namespace bale::columns
