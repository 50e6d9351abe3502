// Reading many records of a .bale file at once, for a shuffled batch.
#include "python/bale_records.h"

#include "base/crc32c.h"
#include "formats/balefile/frames.h"
#include "message/reader.h"
#include "python/cold_reads.h"

namespace bale::python {
namespace {

// Large bytes are read straight into their objects. For smaller ones the extra reads cost more than a copy.
constexpr size_t kSmallestDetached = size_t{48} << 10;
constexpr size_t kHeadSize = 1024;

struct Blob {
  // Where it would lie in its frame.
  Extent extent;
  nb::object bytes = {};
};

struct Record {
  // In the file.
  Extent place;
  // Among those that are read together.
  size_t index;
  uint8_t* frame = nullptr;
  std::vector<Blob> blobs = {};

  size_t size() const { return place.end - place.start; }

  bool read(ColdReads& file, Extent part, uint8_t* to) const {
    return file.read(index, to, {place.start + part.start, place.start + part.end}) == ssize_t(part.end - part.start);
  }

  // Reads the frame's start. Nothing is checked yet, so what is wrong with it is left for later.
  void find_blobs(ColdReads& file) try {
    constexpr size_t kStart = balefile::kHeaderSize;
    if (size() < kSmallestDetached || !read(file, {0, kHeadSize}, frame)) return;
    const Bytes structure = message::structure_of({frame + kStart, frame + kHeadSize});
    message::Reader reader(structure);
    message::DataCursor data{message::kHeaderSize + structure.size(), size() - kStart};
    std::vector<Extent> found;
    message::skip(reader.next(), reader, data, 0, &found);
    for (const auto [start, end] : found)
      if (end - start >= kSmallestDetached) blobs.push_back({{kStart + start, kStart + end}});
  } catch (const Error&) {
    blobs.clear();
  }

  // Reads what `find_blobs` left, checking each piece while it is in the cache.
  std::optional<balefile::Frame> read_with_blobs(ColdReads& file) const {
    uint32_t crc = 0;
    size_t done = balefile::kHeaderSize;
    const auto read_to = [&](size_t end) {
      if (end > kHeadSize && !read(file, {std::max(done, kHeadSize), end}, frame + std::max(done, kHeadSize)))
        return false;
      crc = crc32c({frame + done, frame + end}, crc);
      return true;
    };
    for (const Blob& blob : blobs) {
      if (!read_to(blob.extent.start) || !read(file, blob.extent, bytes_data(blob.bytes))) return {};
      crc = crc32c(bytes_of(blob.bytes), crc);
      done = blob.extent.end;
    }
    const auto header = balefile::read_header({frame, kHeadSize}, place.start);
    const bool is_whole = header && balefile::padded(header->payload.end) == size() && read_to(size());
    return is_whole && crc == balefile::payload_crc_of(frame) ? header : std::nullopt;
  }
};

// The payload of each record in `data`, for as long as they are intact.
std::vector<Extent> read_all(ColdReads& file, std::span<const Record> records, std::span<const int64_t> rows) {
  std::vector<Extent> payloads;
  for (size_t index = 0, unread = 0; index < records.size(); ++index) {
    const Record& record = records[index];
    if (record.blobs.empty() && index >= unread) {  // Neighbours are read together.
      const auto follows = [&](size_t next) {
        return records[next].blobs.empty() && records[next].place.start == records[next - 1].place.end;
      };
      for (unread = index + 1; unread < records.size() && follows(unread);) ++unread;
      if (!record.read(file, {0, records[unread - 1].place.end - record.place.start}, record.frame)) break;
    }
    const auto frame = record.blobs.empty() ? balefile::read_frame({record.frame, record.size()}, record.place.start)
                                            : record.read_with_blobs(file);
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
      for (Record& record : records) record.find_blobs(file);
    }
    for (Record& record : records) {
      const nb::dict own;
      blobs.append(own);
      for (Blob& blob : record.blobs) {
        blob.bytes = new_large_bytes(blob.extent.end - blob.extent.start);
        put(own, nb::int_(record.frame + blob.extent.start - array_data(data)), blob.bytes);
      }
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
