// The records of a .bale file into Python objects: one as it was written, or many as columns.
#include "formats/balefile/frames.h"
#include "message/message_columns.h"
#include "python/columns.h"
#include "python/message.h"

namespace bale::python {
namespace {

using namespace message;

constexpr size_t kLargeRecord = 32 << 10;

// Where a row's frame is, or an empty extent if its page is None. Page `offsets[i]` begins with row `firsts[i]`.
Extent place_of(nb::handle firsts, const nb::list& offsets, int64_t row) {
  const auto bounds = int64s_of(firsts);
  const auto position = size_t(std::upper_bound(bounds.begin(), bounds.end(), row) - bounds.begin()) - 1;
  if (position >= offsets.size() || offsets[position].is_none()) return {};
  const auto page = int64s_of(offsets[position]);
  const auto place = size_t(row - bounds[position]);
  return place + 1 < page.size() ? Extent{uint64_t(page[place]), uint64_t(page[place + 1])} : Extent{};
}

// Like `RecordDecoder::read` for many rows, without decoding: the frames joined, their payloads, and their places.
nb::object read_records(int descriptor, nb::handle firsts, nb::list offsets, nb::handle row_array, size_t max_size) {
  const auto rows = int64s_of(row_array);
  std::vector<Extent> places, payloads;
  size_t size = 0;
  for (const int64_t row : rows) {
    const Extent place = places.emplace_back(place_of(firsts, offsets, row));
    if (place.start == place.end || place.end - place.start > max_size) return nb::none();
    size += place.end - place.start;
  }
  const nb::object data = new_array(NPY_UINT8, {size});
  {
    const ReleaseGil released;
    for (size_t index = 0, at = 0, read_to = 0; index < rows.size(); ++index) {
      const auto [start, end] = places[index];
      if (at == read_to) {  // Neighbours are read together.
        Extent run = places[index];
        for (size_t next = index + 1; next < rows.size() && places[next].start == run.end; ++next)
          run.end = places[next].end;
        if (read_fully(descriptor, array_data(data) + at, run) != ssize_t(run.end - run.start)) break;
        read_to += run.end - run.start;
      }
      const auto frame = balefile::read_frame({array_data(data) + at, end - start}, start);
      if (!frame || frame->kind != balefile::kRecordKind || frame->first != uint64_t(rows[index])) break;
      payloads.push_back({at + frame->payload.start, at + frame->payload.end});
      at += end - start;
    }
  }
  if (payloads.size() < rows.size()) return nb::none();
  return nb::make_tuple(data, extents_to_array(payloads), extents_to_array(places));
}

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
    const auto [start, end] = place;
    const size_t size = end - start;
    alignas(64) uint8_t small[kLargeRecord];
    const nb::object large = size > kLargeRecord ? new_array(NPY_UINT8, {size}) : nb::object();
    uint8_t* const data = large ? array_data(large) : small;
    std::optional<balefile::Frame> frame;
    {
      const ReleaseGil released;
      if (read_fully(descriptor, data, {start, end}) == ssize_t(size))
        frame = balefile::read_frame({data, size}, start);
    }
    if (!frame || frame->kind != balefile::kRecordKind || frame->first != uint64_t(row)) return {};
    return decode({data + frame->payload.start, data + frame->payload.end}, large, large ? size : SIZE_MAX);
  }

  nb::object columns(const nb::list& blocks, nb::handle order) const {
    const Payloads payloads(blocks, order);
    columns::Slot records;
    {
      const ReleaseGilFor work(payloads.total_size());
      records = parse_columns(payloads.all(), selection_, options_.makes_tensors);
    }
    return column_to_python(records, payloads.all().size(), blocks,
                            [&](const columns::Column& others, size_t index) { return decode_other(others, index); });
  }

 private:
  // An array that is most of its buffer becomes a view. A smaller one would keep much else alive.
  nb::object decode(Bytes message, nb::handle owner, size_t buffer_size) const {
    DecodeOptions options = options_;
    options.smallest_view = std::max(kLargeRecord, buffer_size / 2);
    const Segment segment{message, owner, true};
    return decode_message({&segment, 1}, options);
  }

  nb::object decode_other(const columns::Column& others, size_t index) const {
    const Bytes message = others.strings[2 * index].bytes(), part = others.strings[2 * index + 1].bytes();
    if (part.empty()) return decode(message, {}, SIZE_MAX);
    return decode_part(message, part, uint64_t(others.words[index]), options_);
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
    static PyObject* const descriptor_name = PyUnicode_InternFromString("descriptor");
    const nb::object handle = own(PyObject_GetAttr(file.ptr(), handle_name));
    int64_t row;
    if (handle.is_none() || !nb::try_cast(row_object, row)) return nb::not_implemented();
    const Extent place = place_of(firsts, offsets, row);
    if (place.start == place.end || place.end - place.start > max_size) return nb::not_implemented();
    nb::object record = decoder.read(nb::cast<int>(own(PyObject_GetAttr(handle.ptr(), descriptor_name))), place, row);
    return record ? record : nb::not_implemented();
  } catch (const Error&) {
    return nb::not_implemented();
  }
};

}  // namespace

void bind_record_decoder(nb::module_& module) {
  nb::class_<RecordReader>(module, "RecordReader")
      .def(nb::init<const RecordDecoder&, nb::object, nb::object, nb::list, size_t>(), nb::keep_alive<1, 2>())
      .def("read", &RecordReader::read);
  module.def("bale_read_records", read_records);
  nb::class_<RecordDecoder>(module, "RecordDecoder")
      .def(nb::init<nb::handle, bool, bool>(), "fields"_a.none(), "makes_tensors"_a, "allow_pickle"_a)
      .def("record", &RecordDecoder::record)
      .def("columns", &RecordDecoder::columns, "blocks"_a, "order"_a.none());
}

}  // namespace bale::python
