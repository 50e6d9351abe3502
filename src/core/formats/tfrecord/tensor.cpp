#include "formats/tfrecord/tensor.h"

#include <vector>

#include "base/wire.h"

namespace bale::tfrecord {
namespace {

constexpr uint32_t kStringList = 8, kBoolList = 11;
constexpr size_t kMaxRank = 32;

struct Dtype {
  uint64_t code;
  std::string_view name;
  size_t item_size;
  // The field of the typed list, and whether that holds varints rather than the items' own bytes.
  uint32_t list_field;
  bool has_varints;
};

constexpr Dtype kDtypes[] = {{1, "float32", 4, 5, false},
                             {2, "float64", 8, 6, false},
                             {3, "int32", 4, 7, true},
                             {4, "uint8", 1, 7, true},
                             {5, "int16", 2, 7, true},
                             {6, "int8", 1, 7, true},
                             {7, "object", 8, kStringList, false},
                             {8, "complex64", 8, 9, false},
                             {9, "int64", 8, 10, true},
                             {10, "bool", 1, kBoolList, true},
                             {14, "bfloat16", 2, 13, true},
                             {17, "uint16", 2, 7, true},
                             {18, "complex128", 16, 12, false},
                             {19, "float16", 2, 13, true},
                             {22, "uint32", 4, 16, true},
                             {23, "uint64", 8, 17, true},
                             {24, "float8_e5m2", 1, 18, false},
                             {25, "float8_e4m3fn", 1, 18, false}};

// The last integer in the fields numbered 1, or 0.
uint64_t first_field(Bytes message) {
  uint64_t value = 0;
  for (WireReader reader(message); !reader.done();) {
    const WireField field = reader.next();
    const uint8_t* at = field.value.data();
    if (field.is(1, WireType::Varint)) value = read_varint(at, at + field.value.size());
  }
  return value;
}

const Dtype& dtype_of(Bytes message) {
  const uint64_t code = first_field(message);
  for (const Dtype& dtype : kDtypes)
    if (dtype.code == code) return dtype;
  fail(Fault::Format, "dtype code " + std::to_string(code) + " is not a type of numbers or strings");
}

void decode_bools(Bytes stored, std::span<uint8_t> to) {
  std::transform(stored.begin(), stored.end(), to.begin(), [](uint8_t byte) { return byte != 0; });
}

class Parser {
 public:
  explicit Parser(uint64_t max_size) : max_size_(max_size) {}

  void add(Bytes message, Tensors& tensors) {
    const Dtype& dtype = dtype_of(message);
    split(message, dtype);
    if (tensors.dtype.empty()) {
      tensors.dtype = dtype.name;
      tensors.rank = shape_.size();
    }
    if (tensors.dtype != dtype.name || tensors.rank != shape_.size())
      fail(Fault::Schema, "the tensors differ in dtype or shape, so they make no array");
    std::copy(shape_.begin(), shape_.end(), tensors.shapes.extend(shape_.size()));
    const size_t count = item_count(dtype), size = count * dtype.item_size;
    if (dtype.list_field == kStringList) {
      // As in TensorFlow, a short list repeats its last value, and an empty one means zeros.
      for (size_t item = 0; item < count; ++item)
        tensors.strings.push_back(columns::String(runs_.empty() ? Bytes() : runs_[std::min(item, runs_.size() - 1)]));
    } else if (content_.empty()) {
      fill_from_list(dtype, {tensors.numbers.extend(size), size});
    } else {
      if (content_.size() != size) fail(Fault::Format, "its shape does not match its bytes");
      tensors.numbers.add_run(content_, size, dtype.list_field == kBoolList ? decode_bools : nullptr);
    }
  }

 private:
  void split(Bytes message, const Dtype& dtype) {
    shape_.clear();
    runs_.clear();
    content_ = {};
    for (WireReader reader(message); !reader.done();) {
      const WireField field = reader.next();
      if (field.is(4)) content_ = field.value;
      if (field.number == dtype.list_field) runs_.push_back(field.value);
      for (WireReader axes(field.is(2) ? field.value : Bytes()); !axes.done();)
        if (const WireField axis = axes.next(); axis.is(2)) shape_.push_back(int64_t(first_field(axis.value)));
    }
    if (shape_.size() > kMaxRank || std::any_of(shape_.begin(), shape_.end(), [](int64_t size) { return size < 0; }))
      fail(Fault::Format, "its shape is unknown or impossible");
  }

  size_t item_count(const Dtype& dtype) const {
    // An axis of length 0 does not excuse the others.
    uint64_t span = dtype.item_size, count = 1;
    for (const int64_t length : shape_) {
      if (__builtin_mul_overflow(span, std::max<int64_t>(length, 1), &span) || span > max_size_)
        fail(Fault::Limit, "a tensor is larger than max_record_size=" + std::to_string(max_size_));
      count *= uint64_t(length);
    }
    return count;
  }

  void fill_from_list(const Dtype& dtype, std::span<uint8_t> to) const {
    size_t done = 0;
    const auto put = [&](Bytes bytes) {
      const Bytes fitting = bytes.first(std::min(bytes.size(), to.size() - done));
      copy_bytes(to.data() + done, fitting);
      done += fitting.size();
    };
    for (const Bytes run : runs_) {
      if (!dtype.has_varints) put(run);
      for (const uint8_t *at = run.data(), *const end = at + run.size(); dtype.has_varints && at != end;) {
        uint64_t value = read_varint(at, end);
        if (dtype.list_field == kBoolList) value = value != 0;
        put({reinterpret_cast<const uint8_t*>(&value), dtype.item_size});
      }
    }
    if (done % dtype.item_size) fail(Fault::Format, "its list ends in part of a number");
    for (const bool is_empty = done == 0; done < to.size(); ++done)
      to[done] = is_empty ? 0 : to[done - dtype.item_size];
  }

  uint64_t max_size_;
  std::vector<int64_t> shape_;
  std::vector<Bytes> runs_;
  Bytes content_;
};

}  // namespace

Tensors parse_tensors(std::span<const columns::String> messages, uint64_t max_size) {
  Tensors tensors;
  Parser parser(max_size);
  for (const columns::String& message : messages) parser.add(message.bytes(), tensors);
  tensors.numbers.finish();
  return tensors;
}

}  // namespace bale::tfrecord
