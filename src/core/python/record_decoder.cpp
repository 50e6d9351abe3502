// The records of a .bale file into Python objects: one as it was written, or many as columns.
#include "io/bale_file.h"
#include "io/handle.h"
#include "message/message_columns.h"
#include "python/bale_records.h"
#include "python/blobs.h"
#include "python/columns.h"
#include "python/message.h"

namespace bale::python {
namespace {

using namespace message;

constexpr size_t kLargeRecord = 32 << 10;

class RecordDecoder {
 public:
  RecordDecoder(nb::handle fields, bool makes_tensors, bool allow_pickle)
      : selection_(selection_of(fields)), options_{makes_tensors, allow_pickle, SIZE_MAX, &selection_} {}

  nb::object record(nb::handle data, uint64_t start, uint64_t end) const {
    const Buffer buffer(data);
    return decode(buffer.slice({start, end}), data, buffer.is_writable() ? buffer.bytes().size() : SIZE_MAX);
  }

  // Reads, checks and decodes the record in the frame at `place`. Null if anything is amiss with the frame.
  nb::object read(int descriptor, Extent place, int64_t row) const {
    const size_t size = place.size();
    alignas(64) uint8_t small[kLargeRecord];
    const nb::object large = size > kLargeRecord ? new_array(NPY_UINT8, {size}) : nb::object();
    uint8_t* const data = large ? array_data(large) : small;
    BlobObjects blobs;
    const auto payload = blobs.without_gil([&] { return io::read_bale_record(descriptor, place, row, data, blobs); });
    if (!payload) return {};
    const Bytes message(data + payload->start, payload->size());
    if (!blobs.empty()) return decode_detached(message, blobs.by_address());
    return decode(message, large, large ? size : SIZE_MAX);
  }

  nb::object columns(const nb::list& blocks, nb::handle order) const {
    const Payloads payloads(blocks, order);
    const DetachedBlobs detached = detached_blobs(blocks);
    columns::Slot records;
    {
      const ReleaseGilFor work(payloads.total_size());
      records = parse_columns(payloads.all(), selection_, options_.makes_tensors, detached);
    }
    DecodeOptions options = options_;
    options.detached = &detached;
    return column_to_python(records, payloads.all().size(), blocks, [&](const columns::Column& others, size_t index) {
      const Segment message{others.strings[2 * index].bytes(), {}};
      const Bytes part = others.strings[2 * index + 1].bytes();
      if (part.empty()) return decode_message({&message, 1}, options);
      return decode_part(message.bytes, part, uint64_t(others.words[index]), options);
    });
  }

  nb::object detached_record(nb::handle data, uint64_t start, uint64_t end, const nb::dict& blobs) const {
    const Buffer buffer(data);
    DetachedBlobs detached;
    add_blobs(buffer, blobs, detached);
    return decode_detached(buffer.slice({start, end}), detached);
  }

 private:
  nb::object decode_detached(Bytes message, const DetachedBlobs& detached) const {
    DecodeOptions options = options_;
    options.detached = &detached;
    const Segment segment{message, {}};
    return decode_message({&segment, 1}, options);
  }

  // An array that is most of its buffer becomes a view. A smaller one would keep much else alive.
  nb::object decode(Bytes message, nb::handle owner, size_t buffer_size) const {
    DecodeOptions options = options_;
    options.smallest_view = std::max(kLargeRecord, buffer_size / 2);
    const Segment segment{message, owner, true};
    return decode_message({&segment, 1}, options);
  }

  Selection selection_;
  DecodeOptions options_;
};

// Finds, reads, checks and decodes one record in one call: going back to Python between the steps was slower.
struct RecordReader {
  const RecordDecoder& decoder;
  // A LocalFile, which may drop its handle at any time.
  nb::object file;
  nb::object firsts;
  nb::list offsets;
  size_t max_size;

  // Returns NotImplemented if the file is not open or anything is amiss, which the general path then explains.
  nb::object read(nb::handle row_object) const try {
    static PyObject* const handle_name = PyUnicode_InternFromString("_handle");
    const nb::object handle = own(PyObject_GetAttr(file.ptr(), handle_name));
    int64_t row;
    if (handle.is_none() || !nb::try_cast(row_object, row)) return nb::not_implemented();
    const Extent place = place_of(firsts, offsets, row);
    if (place.start == place.end || place.end - place.start > max_size) return nb::not_implemented();
    const io::Handle& open_file = nb::cast<const io::Handle&>(handle);
    nb::object record = decoder.read(open_file.descriptor, place, row);
    return record && !open_file.new_stamp() ? record : nb::not_implemented();
  } catch (const Error&) {
    return nb::not_implemented();
  }
};

}  // namespace

void bind_record_decoder(nb::module_& module) {
  nb::class_<RecordReader>(module, "RecordReader")
      .def(nb::init<const RecordDecoder&, nb::object, nb::object, nb::list, size_t>(), nb::keep_alive<1, 2>())
      .def("read", &RecordReader::read);
  nb::class_<RecordDecoder>(module, "RecordDecoder")
      .def(nb::init<nb::handle, bool, bool>(), "fields"_a.none(), "makes_tensors"_a, "allow_pickle"_a)
      .def("record", &RecordDecoder::record)
      .def("detached_record", &RecordDecoder::detached_record)
      .def("columns", &RecordDecoder::columns, "blocks"_a, "order"_a.none());
}

}  // namespace bale::python
