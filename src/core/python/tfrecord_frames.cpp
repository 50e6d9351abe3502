#include <nanobind/stl/optional.h>

#include "formats/tfrecord/frames.h"
#include "io/tfrecord_file.h"
#include "python/blobs.h"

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

nb::tuple read_range(int descriptor, uint64_t start, uint64_t end, uint64_t file_end, uint64_t max_length,
                     bool detaches) {
  const nb::object data = new_array(NPY_UINT8, {io::FrameRange::buffer_size({start, end}, file_end)});
  BlobObjects blobs;
  const io::FrameRange request{descriptor, {start, end}, buffer_of(data), detaches ? &blobs : nullptr};
  const io::TfrecordRange range = blobs.without_gil([&] { return io::read_tfrecord_range(request, max_length); });
  return nb::make_tuple(data, extents_to_array(range.payloads), blobs.by_record(data, range.payloads),
                        start + range.frames.start, start + range.frames.end);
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
  module.def("tfrecord_is_frame", [](nb::handle data) { return tfrecord::is_frame(Buffer(data).bytes()); });
  module.def("tfrecord_frames", frames);
  module.def("tfrecord_masked_crc", [](nb::handle data) { return tfrecord::masked_crc(Buffer(data).bytes()); });
  module.def("tfrecord_declared_length",
             [](nb::handle data) { return tfrecord::declared_length(Buffer(data).bytes()); });
  module.def("tfrecord_find_header", [](nb::handle data, uint64_t max_length) {
    return tfrecord::find_header(Buffer(data).bytes(), max_length);
  });
}

}  // namespace bale::python
