#include <nanobind/stl/optional.h>

#include "formats/arrayrecord/chunks.h"
#include "python/support.h"

namespace bale::python {
namespace {

// `data` holds the given ranges of the file, joined. Each begins with a chunk.
nb::object open_chunks(nb::handle data, nb::handle ranges) {
  const Buffer buffer(data);
  if (!buffer.is_writable()) throw nb::value_error("chunks are opened in place");
  const auto places = extents_of(ranges);
  nb::object chunks = new_array(NPY_INT64, {places.size(), sizeof(riegeli::Chunk) / 8});
  const ReleaseGilFor work(buffer.bytes().size());
  uint8_t* to = array_data(chunks);
  for (uint64_t base = 0; const Extent place : places) {
    const Bytes bytes = buffer.slice({base, base + (place.end - place.start)});
    store(to, riegeli::open_chunk({const_cast<uint8_t*>(bytes.data()), bytes.size()}, place.start, base));
    to += sizeof(riegeli::Chunk);
    base += bytes.size();
  }
  return chunks;
}

// The start, end, kind and count of each chunk whose header can be reached in `data`.
nb::object walk_chunks(nb::handle data, uint64_t start) {
  const auto chunks = riegeli::walk_chunks(Buffer(data).bytes(), start);
  nb::object array = new_array(NPY_INT64, {chunks.size(), sizeof(riegeli::ChunkPlace) / 8});
  std::ranges::copy(chunks, reinterpret_cast<riegeli::ChunkPlace*>(array_data(array)));
  return array;
}

// A chunk for each head and body, and where each begins.
nb::tuple write_chunks(uint8_t kind, uint64_t count, const nb::list& heads, const nb::list& bodies,
                       nb::handle plain_sizes, uint64_t start) {
  const auto sizes = int64s_of(plain_sizes);
  if (heads.size() != sizes.size() || bodies.size() != sizes.size()) throw nb::value_error("the lengths differ");
  std::vector<uint8_t> file;
  Vector<int64_t> starts;
  size_t total = 0;
  for (const nb::handle body : bodies) total += nb::cast<nb::bytes>(body).size() + 2 * riegeli::kHeaderSize;
  file.reserve(total + total / 1024);
  for (size_t index = 0; index < sizes.size(); ++index) {
    starts.push_back(int64_t(start + file.size()));
    riegeli::write_chunk(kind, count, uint64_t(sizes[index]), bytes_of(nb::cast<nb::bytes>(heads[index])),
                         bytes_of(nb::cast<nb::bytes>(bodies[index])), start, file);
  }
  return nb::make_tuple(new_bytes(file), int64s_over(std::move(starts)));
}

}  // namespace

void bind_riegeli_chunks(nb::module_& module) {
  module.def("riegeli_open_chunks", open_chunks);
  module.def("riegeli_walk_chunks", walk_chunks);
  module.def("riegeli_write_chunks", write_chunks);
  module.def("riegeli_find_header",
             [](nb::handle data, uint64_t start) { return riegeli::find_header(Buffer(data).bytes(), start); });
}

}  // namespace bale::python
