#include <nanobind/stl/optional.h>

#include "base/crc32c.h"
#include "formats/balefile/frames.h"
#include "io/bale_file.h"
#include "python/blobs.h"

namespace bale::python {
namespace {

using namespace balefile;

nb::object to_array(std::span<const Frame> frames) {
  nb::object array = new_array(NPY_INT64, {frames.size(), 6});
  copy_bytes(array_data(array), {reinterpret_cast<const uint8_t*>(frames.data()), frames.size_bytes()});
  return array;
}

nb::object counts_to_array(std::span<const uint64_t> counts) {
  nb::object array = new_array(NPY_INT64, {counts.size()});
  std::copy(counts.begin(), counts.end(), reinterpret_cast<uint64_t*>(array_data(array)));
  return array;
}

nb::tuple scan(nb::handle data, uint64_t offset, uint64_t max_record_size) {
  const Buffer buffer(data);
  std::vector<Frame> frames;
  size_t end;
  {
    const ReleaseGilFor work(buffer.bytes().size());
    end = scan_frames(buffer.bytes(), offset, max_record_size, frames);
  }
  return nb::make_tuple(to_array(frames), end);
}

// Gives the bytes, each record's payload in them, its blobs, number and offset in the file, and where the frames begin
// and end. They stop at a group, or at a kind of frame that this version does not know.
nb::tuple read_range(int descriptor, uint64_t start, uint64_t end, uint64_t file_end, uint64_t max_record_size,
                     bool detaches) {
  const nb::object data = new_array(NPY_UINT8, {io::FrameRange::buffer_size({start, end}, file_end)});
  BlobObjects blobs;
  const io::FrameRange request{descriptor, {start, end}, buffer_of(data), detaches ? &blobs : nullptr};
  const io::BaleRange range = blobs.without_gil([&] { return io::read_bale_range(request, max_record_size); });
  return nb::make_tuple(data, extents_to_array(range.payloads), blobs.by_record(data, range.payloads),
                        counts_to_array(range.numbers), counts_to_array(range.offsets), start + range.frames.start,
                        start + range.frames.end);
}

// `data` is the frames at `places` in the file, joined. Stops at the first that is not intact.
nb::object check_frames(nb::handle data, nb::handle places) {
  const Buffer buffer(data);
  std::vector<Frame> frames;
  {
    const auto extents = extents_of(places);
    const ReleaseGilFor work(buffer.bytes().size());
    size_t at = 0;
    for (const Extent place : extents) {
      auto frame = read_frame(buffer.slice({at, at + (place.end - place.start)}), place.start);
      if (!frame) break;
      frame->payload = {at + kHeaderSize, at + frame->payload.end};
      frames.push_back(*frame);
      at += place.end - place.start;
    }
  }
  return to_array(frames);
}

nb::object header(nb::handle data, uint64_t offset) {
  const auto frame = read_header(Buffer(data).bytes(), offset);
  if (!frame) return nb::none();
  return nb::make_tuple(frame->kind, frame->codec, frame->count, frame->first, frame->payload.end - kHeaderSize);
}

nb::object new_header(uint8_t kind, uint8_t codec, uint32_t count, uint64_t first, uint64_t size, uint32_t crc,
                      uint64_t offset) {
  nb::object bytes = new_bytes(kHeaderSize);
  write_header({kind, codec, count, first, {0, size}}, crc, offset, bytes_data(bytes));
  return bytes;
}

// The frames of small records, and the offset at which each ends.
nb::tuple record_frames(nb::list payloads, uint64_t first, uint64_t offset) {
  size_t size = 0;
  for (const nb::handle payload : payloads) size += kHeaderSize + padded(nb::cast<nb::bytes>(payload).size());
  const nb::object framed = new_array(NPY_UINT8, {size});
  nb::list ends;
  uint8_t* to = array_data(framed);
  for (const nb::handle payload : payloads) {
    const Bytes bytes = bytes_of(payload);
    uint8_t* const end = to + kHeaderSize + padded(bytes.size());
    std::fill(copy_bytes(to + kHeaderSize, bytes), end, 0);
    write_header({kRecordKind, 0, 1, first++, {0, bytes.size()}}, crc32c({to + kHeaderSize, end}), offset, to);
    offset += size_t(end - to);
    ends.append(offset);
    to = end;
  }
  return nb::make_tuple(framed, ends);
}

}  // namespace

void bind_bale_frames(nb::module_& module) {
  module.def("bale_scan_frames", scan);
  module.def("bale_read_range", read_range);
  module.def("bale_check_frames", check_frames);
  module.def("bale_read_header", header);
  module.def("bale_new_header", new_header);
  module.def("bale_record_frames", record_frames);
  module.def("bale_find_header",
             [](nb::handle data, uint64_t offset) { return find_header(Buffer(data).bytes(), offset); });
}

}  // namespace bale::python
