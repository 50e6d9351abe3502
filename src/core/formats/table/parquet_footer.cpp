#include "formats/table/parquet_footer.h"

#include <utility>

namespace bale::parquet {
namespace {

enum class Type : uint8_t { Stop, True, False, Byte, I16, I32, I64, Double, Binary, List, Set, Map, Struct };

class ThriftReader {
 public:
  explicit ThriftReader(Bytes data) : rest_(data) {}

  int64_t integer() {
    const uint64_t zigzag = varint();
    return int64_t(zigzag >> 1) ^ -int64_t(zigzag & 1);
  }

  // Calls `visit(number, type)` for each field of a struct, and skips the value if that returns false.
  template <class Visit>
  void read_struct(Visit visit, int depth = 0) {
    int16_t number = 0;
    for (uint8_t header = byte(); header != 0; header = byte()) {
      const int delta = header >> 4;
      const auto type = Type(header & 15);
      number = int16_t(delta != 0 ? number + delta : integer());
      if (!visit(number, type)) skip(type, depth + 1);
    }
  }

  // Calls `visit(type)` for each item of a list. It must read at least one byte, which bounds the loop.
  template <class Visit>
  void read_list(Visit visit) {
    const uint8_t header = byte();
    const auto type = Type(header & 15);
    const bool is_boolean = type == Type::True || type == Type::False;
    for (uint64_t count = header >> 4 == 15 ? varint() : header >> 4; count != 0; --count)
      visit(is_boolean ? Type::Byte : type);
  }

 private:
  Bytes take(uint64_t size) {
    if (size > rest_.size()) fail(Fault::Corrupt, "the footer is cut off");
    return std::exchange(rest_, rest_.subspan(size)).first(size);
  }

  uint8_t byte() { return take(1)[0]; }

  uint64_t varint() {
    uint64_t number = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const uint8_t next = byte();
      number |= uint64_t(next & 127) << shift;
      if (next < 128) return number;
    }
    fail(Fault::Corrupt, "a number in the footer is too long");
  }

  void skip(Type type, int depth) {
    if (depth > kMaxDepth) fail(Fault::Corrupt, "the footer is nested too deeply");
    switch (type) {
      case Type::True:
      case Type::False: return;
      case Type::Byte: take(1); return;
      case Type::I16:
      case Type::I32:
      case Type::I64: varint(); return;
      case Type::Double: take(8); return;
      case Type::Binary: take(varint()); return;
      case Type::List:
      case Type::Set: read_list([&](Type item) { skip(item, depth + 1); }); return;
      case Type::Struct: read_struct([](int, Type) { return false; }, depth); return;
      default: fail(Fault::Corrupt, "the footer holds a value of an unknown type");
    }
  }

  Bytes rest_;
};

bool is_integer(Type type) { return type == Type::I32 || type == Type::I64; }

// Reads a struct, and stores its integer field `wanted` in `value` if it has one.
void read_member(ThriftReader& reader, int wanted, int64_t& value) {
  reader.read_struct([&](int number, Type type) {
    if (number != wanted || !is_integer(type)) return false;
    value = reader.integer();
    return true;
  });
}

// Reads a ColumnMetaData struct.
void read_metadata(ThriftReader& reader, ColumnChunk& chunk) {
  int64_t dictionary_start = 0;
  reader.read_struct([&](int number, Type type) {
    if (is_integer(type)) {
      const int64_t value = reader.integer();
      switch (number) {
        case 1: chunk.physical_type = value; break;
        case 4: chunk.codec = value; break;
        case 5: chunk.value_count = value; break;
        case 6: chunk.uncompressed_size = value; break;
        case 7: chunk.compressed_size = value; break;
        case 9: chunk.start = value; break;
        case 11: dictionary_start = value; break;
        default: break;
      }
    } else if (number == 2 && type == Type::List) {
      reader.read_list([&](Type) { chunk.encodings |= int64_t{1} << (reader.integer() & 31); });
    } else if (number == 12 && type == Type::Struct) {
      read_member(reader, 3, chunk.null_count);
    } else if (number == 16 && type == Type::Struct) {
      read_member(reader, 1, chunk.byte_array_size);
    } else {
      return false;
    }
    return true;
  });
  // The dictionary precedes the data. Some writers store 0 if there is none.
  if (dictionary_start != 0 && dictionary_start < chunk.start) chunk.start = dictionary_start;
}

ColumnChunk read_chunk(ThriftReader& reader, ColumnChunk chunk) {
  reader.read_struct([&](int number, Type type) {
    if (number != 3 || type != Type::Struct) return false;
    read_metadata(reader, chunk);
    return true;
  });
  return chunk;
}

void read_row_group(ThriftReader& reader, int64_t group, std::vector<ColumnChunk>& chunks) {
  int64_t leaf = 0;
  reader.read_struct([&](int number, Type type) {
    if (number != 1 || type != Type::List) return false;
    reader.read_list([&](Type) { chunks.push_back(read_chunk(reader, {.group = group, .leaf = leaf++})); });
    return true;
  });
}

}  // namespace

std::vector<ColumnChunk> parse_footer(Bytes footer) {
  std::vector<ColumnChunk> result;
  ThriftReader reader(footer);
  int64_t group = 0;
  reader.read_struct([&](int number, Type type) {
    if (number != 4 || type != Type::List) return false;
    reader.read_list([&](Type) { read_row_group(reader, group++, result); });
    return true;
  });
  return result;
}

}  // namespace bale::parquet
