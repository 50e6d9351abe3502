#include <nanobind/stl/optional.h>

#include "base/wire.h"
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

// The numbers of the fields that lead from an Example to its features, to one's entry, to that feature, to its list of
// bytes, and to a value.
constexpr uint64_t kWayToValues[] = {1, 1, 2, 1, 1};

// It stops at a field that has no length, which no usual writer makes.
void detach_values(SparseRead& read, Extent message, std::span<const uint64_t> way) {
  if (way.empty()) return read.detach(message);
  for (size_t at = message.start; message.end - at >= kSmallestDetached && read.load(at + 2 * kMaxVarintSize);) {
    const uint8_t *next = read.data() + at, *const end = next + 2 * kMaxVarintSize;
    const uint64_t tag = read_varint(next, end), size = read_varint(next, end);
    at = size_t(next - read.data());
    if (WireType(tag & 7) != WireType::Delimited || size > message.end - at) return;
    if (tag >> 3 == way[0]) detach_values(read, {at, at + size}, way.subspan(1));
    at += size;
  }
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

  static Extent payload_of(Extent frame) { return {frame.start + kHeaderSize, frame.end - sizeof(uint32_t)}; }

  void detach_blobs(SparseRead& read, Extent frame) const try {
    detach_values(read, payload_of(frame), kWayToValues);
  } catch (const Error&) {  // The decoder will say what is wrong.
  }

  bool take(const SparseRead& read, Extent frame) {
    const Extent payload = payload_of(frame);
    const auto crc = payload.end - payload.start <= max_length ? read.check(payload) : std::nullopt;
    if (!crc || tfrecord::masked(*crc) != load<uint32_t>(read.data() + payload.end)) return false;
    payloads.push_back(payload);
    return true;
  }
};

nb::tuple read_range(int descriptor, uint64_t start, uint64_t end, uint64_t file_end, uint64_t max_length,
                     bool detaches) {
  Framing framing{max_length};
  const FrameRange range = read_frame_range(descriptor, {start, end}, file_end, framing, detaches);
  return nb::make_tuple(range.data, extents_to_array(framing.payloads), range.blobs_of(framing.payloads),
                        start + range.frames.start, start + range.frames.end);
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
