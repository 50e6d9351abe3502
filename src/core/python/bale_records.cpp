// Reading many records of a .bale file at once, for a shuffled batch.
#include "python/bale_records.h"

#include "python/cold_reads.h"

namespace bale::python {
namespace {

struct Record {
  // In the file.
  Extent place;
  // Among those that are read together.
  size_t index;
  uint8_t* frame = nullptr;
  // Set if it has blobs to detach.
  std::optional<SparseRead> sparse = {};

  size_t size() const { return place.end - place.start; }

  bool read(ColdReads& file, size_t count) const {
    return file.read(index, frame, {place.start, place.start + count}) == ssize_t(count);
  }

  void find_blobs(ColdReads& file, int descriptor) {
    if (size() < kSmallestDetached || !read(file, SparseRead::kHeadSize)) return;
    if (!find_blobs_of_frame(sparse.emplace(descriptor, place.start, std::span(frame, size()), SparseRead::kHeadSize)))
      sparse.reset();
  }
};

// The payload of each record in `data`, for as long as they are intact.
std::vector<Extent> read_all(ColdReads& file, std::span<const Record> records, std::span<const int64_t> rows) {
  std::vector<Extent> payloads;
  for (size_t index = 0, unread = 0; index < records.size(); ++index) {
    const Record& record = records[index];
    if (!record.sparse && index >= unread) {  // Neighbours are read together.
      const auto follows = [&](size_t next) {
        return !records[next].sparse && records[next].place.start == records[next - 1].place.end;
      };
      for (unread = index + 1; unread < records.size() && follows(unread);) ++unread;
      if (!record.read(file, records[unread - 1].place.end - record.place.start)) break;
    }
    const auto frame = record.sparse ? read_sparse_frame(*record.sparse, record.place.start)
                                     : balefile::read_frame({record.frame, record.size()}, record.place.start);
    if (!frame || frame->kind != balefile::kRecordKind || frame->first != uint64_t(rows[index])) break;
    const auto at = size_t(record.frame - records[0].frame);
    payloads.push_back({at + frame->payload.start, at + frame->payload.end});
  }
  return payloads;
}

// The frames joined, their payloads, their places, and a list of blobs. None if anything is amiss.
// If it `detaches`, large blobs may be left out. The list then has for each record a dict of them, by their gap's
// offset.
nb::object read_records(int descriptor, nb::handle firsts, const nb::list& offsets, nb::handle row_array,
                        size_t max_size, bool detaches) {
  const auto rows = int64s_of(row_array);
  std::vector<Record> records;
  std::vector<Extent> places;
  size_t size = 0;
  for (const int64_t row : rows) {
    const Extent place = places.emplace_back(place_of(firsts, offsets, row));
    const Record& record = records.emplace_back(Record{place, records.size()});
    if (record.size() == 0 || record.size() > max_size) return nb::none();
    size += record.size();
  }
  const nb::object data = new_array(NPY_UINT8, {size});
  for (uint8_t* at = array_data(data); Record& record : records) record.frame = std::exchange(at, at + record.size());
  ColdReads file(descriptor, places);
  nb::list blobs;
  if (detaches && size >= records.size() * kSmallestDetached / 2) {
    {
      const ReleaseGil released;
      for (Record& record : records) record.find_blobs(file, descriptor);
    }
    for (Record& record : records) {
      if (record.sparse) record.sparse->allocate();
      const auto base = size_t(record.frame - array_data(data));
      blobs.append(record.sparse ? record.sparse->blobs_in({0, record.size()}, base) : nb::dict());
    }
  }
  std::vector<Extent> payloads;
  {
    const ReleaseGil released;
    payloads = read_all(file, records, rows);
  }
  if (payloads.size() < rows.size()) return nb::none();
  return nb::make_tuple(data, extents_to_array(payloads), extents_to_array(places), blobs);
}

}  // namespace

bool find_blobs_of_frame(SparseRead& read) {
  read.detach_blobs_of_message({balefile::kHeaderSize, read.size()});
  return read.has_blobs() && read.load(read.size());
}

std::optional<balefile::Frame> read_sparse_frame(const SparseRead& read, uint64_t offset) {
  const auto frame = balefile::read_header(read.from(0), offset);
  const bool is_whole = frame && balefile::padded(frame->payload.end) == read.size();
  return is_whole && read.check({balefile::kHeaderSize, read.size()}) == balefile::payload_crc_of(read.data())
             ? frame
             : std::nullopt;
}

Extent place_of(nb::handle firsts, const nb::list& offsets, int64_t row) {
  const auto bounds = int64s_of(firsts);
  const auto position = size_t(std::upper_bound(bounds.begin(), bounds.end(), row) - bounds.begin()) - 1;
  if (position >= offsets.size() || offsets[position].is_none()) return {};
  const auto page = int64s_of(offsets[position]);
  const auto place = size_t(row - bounds[position]);
  return place + 1 < page.size() ? Extent{uint64_t(page[place]), uint64_t(page[place + 1])} : Extent{};
}

void bind_bale_records(nb::module_& module) { module.def("bale_read_records", read_records); }

}  // namespace bale::python
