#include <nanobind/stl/optional.h>

#include "formats/tfrecord/frames.h"
#include "python/frame_range.h"

namespace bale::python {
namespace {

template <auto scan>
nb::tuple scan_with(nb::handle data, uint64_t max_length) {
  const Buffer buffer(data);
  std::vector<Extent> payloads;
  size_t end;
  {
    const ReleaseGilFor work(buffer.bytes().size());
    end = scan(buffer.bytes(), max_length, payloads);
  }
  return nb::make_tuple(extents_to_array(payloads), end);
}

struct Framing {
  static constexpr size_t kHeaderSize = tfrecord::kHeaderSize;
  uint64_t max_length;
  std::vector<Extent> payloads = {};

  auto find(Bytes bytes, size_t) const { return tfrecord::find_header(bytes, max_length); }

  size_t size(Bytes bytes, size_t) const {
    const auto length = tfrecord::declared_length(bytes);
    return length && !(*length >> 62) ? *length + tfrecord::kOverhead : 0;
  }

  size_t scan(Bytes bytes, size_t at) {
    const size_t known = payloads.size(), end = tfrecord::scan_frames(bytes, max_length, payloads);
    for (Extent& payload : std::span(payloads).subspan(known)) payload = {at + payload.start, at + payload.end};
    return end;
  }
};

nb::tuple read_range(int descriptor, uint64_t start, uint64_t end, uint64_t file_end, uint64_t max_length) {
  Framing framing{max_length};
  const auto [data, frames] = read_frame_range(descriptor, {start, end}, file_end, framing);
  return nb::make_tuple(data, extents_to_array(framing.payloads), start + frames.start, start + frames.end);
}

bool is_frame(nb::handle data) {
  const Buffer buffer(data);
  const Bytes frame = buffer.bytes();
  if (frame.size() < tfrecord::kOverhead) return false;
  const size_t length = frame.size() - tfrecord::kOverhead;
  return tfrecord::declared_length(frame) == length &&
         tfrecord::masked_crc(frame.subspan(tfrecord::kHeaderSize, length)) == load<uint32_t>(frame.last(4).data());
}

nb::object frames(nb::list payloads) {
  size_t size = 0;
  for (const nb::handle payload : payloads) size += nb::cast<nb::bytes>(payload).size() + tfrecord::kOverhead;
  nb::object framed = new_array(NPY_UINT8, {size});
  uint8_t* to = array_data(framed);
  for (const nb::handle payload : payloads) {
    tfrecord::write_frame(bytes_of(payload), to);
    to += bytes_of(payload).size() + tfrecord::kOverhead;
  }
  return framed;
}

}  // namespace

void bind_tfrecord_frames(nb::module_& module) {
  module.def("tfrecord_scan_frames", scan_with<tfrecord::scan_frames>);
  module.def("tfrecord_scan_headers", scan_with<tfrecord::scan_headers>);
  module.def("tfrecord_read_range", read_range);
  module.def("tfrecord_is_frame", is_frame);
  module.def("tfrecord_frames", frames);
  module.def("tfrecord_masked_crc", [](nb::handle data) { return tfrecord::masked_crc(Buffer(data).bytes()); });
  module.def("tfrecord_declared_length",
             [](nb::handle data) { return tfrecord::declared_length(Buffer(data).bytes()); });
  module.def("tfrecord_find_header", [](nb::handle data, uint64_t max_length) {
    return tfrecord::find_header(Buffer(data).bytes(), max_length);
  });
}

}  // namespace bale::python
