// Protobuf fields and length-prefixed records, for formats whose messages are put together in Python.
#include "base/wire.h"

#include "python/support.h"

namespace bale::python {
namespace {

nb::object decode_varints(nb::handle data) {
  const Buffer buffer(data);
  const size_t count = varints.count(buffer.bytes());
  nb::object values = new_array(NPY_INT64, {count});
  varints.decode(buffer.bytes(), {reinterpret_cast<int64_t*>(array_data(values)), count});
  return values;
}

nb::object encode_varints(nb::handle values) {
  std::string bytes;
  for (const nb::handle value : values) {
    uint8_t varint[kMaxVarintSize];
    bytes.append(as_text({varint, write_varint(varint, uint64_t(nb::cast<int64_t>(value)))}));
  }
  return new_bytes(as_bytes(bytes));
}

// Each field's tag, and either its bytes or the value of its varint.
nb::list fields_of(nb::handle message) {
  const Buffer buffer(message);
  nb::list fields;
  for (WireReader reader(buffer.bytes()); !reader.done();) {
    const WireField field = reader.next();
    const uint8_t* at = field.value.data();
    const bool is_number = field.type == WireType::Varint;
    const nb::object value =
        is_number ? nb::int_(int64_t(read_varint(at, at + field.value.size()))) : new_bytes(field.value);
    fields.append(nb::make_tuple(field.number << 3 | uint32_t(field.type), value));
  }
  return fields;
}

nb::object delimited_field(uint32_t number, nb::args parts) {
  size_t size = 0;
  for (const nb::handle part : parts) size += nb::cast<nb::bytes>(part).size();
  const uint64_t tag = uint64_t(number) << 3 | uint8_t(WireType::Delimited);
  nb::object field = new_bytes(varint_size(tag) + varint_size(size) + size);
  uint8_t* to = write_varint(write_varint(bytes_data(field), tag), size);
  for (const nb::handle part : parts) to = copy_bytes(to, bytes_of(part));
  return field;
}

// The values of the whole fields numbered 1 that `data` begins with. If there is none, also the size of the value and
// of the whole field that it begins, or zeros if it begins none.
nb::tuple repeated_field(nb::handle data, uint64_t max_size) {
  const Buffer buffer(data);
  const uint8_t *const start = buffer.bytes().data(), *const end = start + buffer.bytes().size();
  std::vector<Extent> values;
  uint64_t size = 0, field_size = 0;
  for (const uint8_t* at = start; at != end && *at++ == 0x0a; at += size) {
    const uint8_t* const last = at + std::min<ptrdiff_t>(end - at, 8);
    if (std::none_of(at, last, [](uint8_t byte) { return byte < 0x80; })) break;
    size = read_varint(at, end);
    field_size = uint64_t(at - start) + size;
    if (size > max_size || size > uint64_t(end - at)) break;
    values.push_back({uint64_t(at - start), field_size});
  }
  return nb::make_tuple(extents_to_array(values), size, field_size);
}

// The whole records that `data` begins with, each after its size as a big-endian u32.
nb::object length_prefixed(nb::handle data, uint64_t max_count, uint64_t max_size) {
  const Buffer buffer(data);
  const Bytes bytes = buffer.bytes();
  std::vector<Extent> records;
  for (size_t at = 0; records.size() < max_count && bytes.size() - at >= 4; at = records.back().end) {
    const uint64_t size = __builtin_bswap32(load<uint32_t>(&bytes[at]));
    if (size > max_size || size > bytes.size() - at - 4) break;
    records.push_back({at + 4, at + 4 + size});
  }
  return extents_to_array(records);
}

}  // namespace

void bind_wire(nb::module_& module) {
  module.def("decode_varints", decode_varints);
  module.def("encode_varints", encode_varints);
  module.def("wire_items", fields_of);
  module.def("wire_field", delimited_field);
  module.def("repeated_field", repeated_field);
  module.def("length_prefixed", length_prefixed);
}

}  // namespace bale::python
