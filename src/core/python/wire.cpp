// Protobuf fields, for formats whose messages are put together in Python.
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

}  // namespace

void bind_wire(nb::module_& module) {
  module.def("decode_varints", decode_varints);
  module.def("encode_varints", encode_varints);
  module.def("wire_items", fields_of);
  module.def("wire_field", delimited_field);
}

}  // namespace bale::python
