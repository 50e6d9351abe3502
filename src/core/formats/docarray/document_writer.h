// Writing a DocArray v1 document, byte for byte as protobuf does. fields.h has the layout.
#pragma once

#include "base/wire.h"
#include "formats/docarray/fields.h"

namespace bale::docarray {

class DocumentWriter {
 public:
  Bytes bytes() const { return as_bytes(out_); }

  void add_bytes(uint32_t number, std::string_view value) { append_field(out_, number, value); }

  // Adds a message whose fields `write` adds. If that returns false, so does this, and the document is unusable.
  template <class Write>
  bool add_message(uint32_t number, Write&& write) {
    const size_t start = out_.size();
    if (!write()) return false;
    std::string header;
    append_header(header, number, out_.size() - start);
    out_.insert(start, header);
    return true;
  }

  // Adds an NdArray. `dtype` is below `message::kPlainDtypes`.
  void add_array(uint32_t number, uint8_t dtype, std::span<const int64_t> shape, Bytes data) {
    std::string lengths, tail;
    for (const int64_t length : shape) {
      uint8_t varint[kMaxVarintSize];
      lengths.append(as_text({varint, write_varint(varint, uint64_t(length))}));
    }
    append_field(tail, 2, lengths);
    append_field(tail, 3, kTypeStrings[dtype]);
    constexpr std::string_view kLibrary = "numpy";
    const size_t dense_size = delimited_size(data.size()) + tail.size();
    append_header(out_, number, delimited_size(dense_size) + delimited_size(kLibrary.size()));
    append_header(out_, 1, dense_size);
    append_field(out_, 1, as_text(data));
    append_field(out_.append(tail), 3, kLibrary);
  }

  // Each of these adds the one field of a Value.
  void add_null() { out_.append({tag(kNullValue, WireType::Varint), 0}); }
  void add_bool(bool value) { out_.append({tag(kBoolValue, WireType::Varint), char(value)}); }
  void add_number(double value) {
    out_.push_back(tag(kNumberValue, WireType::Fixed64));
    out_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }

 private:
  static constexpr char tag(ValueField number, WireType type) { return char(number << 3 | uint32_t(type)); }

  static void append_header(std::string& out, uint32_t number, size_t size) {
    uint8_t header[2 * kMaxVarintSize];
    uint8_t* const after_tag = write_varint(header, number << 3 | uint32_t(WireType::Delimited));
    out.append(as_text({header, write_varint(after_tag, size)}));
  }

  static void append_field(std::string& out, uint32_t number, std::string_view value) {
    append_header(out, number, value.size());
    out.append(value);
  }

  std::string out_;
};

}  // namespace bale::docarray
