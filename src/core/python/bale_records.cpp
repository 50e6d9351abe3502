// Reading many records of a .bale file at once, for a shuffled batch.
#include "python/bale_records.h"

#include "io/bale_file.h"
#include "python/blobs.h"

namespace bale::python {
namespace {

// Returns the frames joined, their payloads, their places in the file, and their blobs (see `BlobObjects::by_record`).
// Returns None if anything is amiss. Large blobs are detached only if `detaches` is set.
nb::object read_records(int descriptor, nb::handle firsts, const nb::list& offsets, nb::handle row_array,
                        size_t max_size, bool detaches) {
  const auto rows = int64s_of(row_array);
  std::vector<Extent> places;
  places.reserve(rows.size());
  for (const int64_t row : rows) {
    const Extent place = places.emplace_back(place_of(firsts, offsets, row));
    if (place.end <= place.start || place.size() > max_size) return nb::none();
  }
  const nb::object data = new_array(NPY_UINT8, {io::total_size(places)});
  BlobObjects blobs;
  const auto payloads = blobs.without_gil(
      [&] { return io::read_bale_records(descriptor, places, rows, array_data(data), detaches ? &blobs : nullptr); });
  if (!payloads) return nb::none();
  return nb::make_tuple(data, extents_to_array(*payloads), extents_to_array(places), blobs.by_record(data, *payloads));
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
