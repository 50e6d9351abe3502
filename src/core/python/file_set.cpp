// Gathering records from many local files.
#include <nanobind/stl/string_view.h>

#include "io/bale_file.h"
#include "io/gather.h"
#include "io/tfrecord_file.h"
#include "python/blobs.h"

namespace bale::python {
namespace {

const io::FrameCheck& check_named(std::string_view name) {
  if (name == "bale") return io::kBaleCheck;
  if (name == "tfrecord") return io::kTfrecordCheck;
  if (name == "none") return io::kNoCheck;
  throw nb::value_error("check must be 'bale', 'tfrecord' or 'none'");
}

nb::object to_list(std::span<const int64_t> files) {
  nb::list list;
  for (const int64_t file : files) list.append(file);
  return list;
}

nb::object gather(io::FileSet& set, nb::handle files, nb::handle places, nb::handle numbers, std::string_view check,
                  uint64_t max_size, bool detaches) {
  const io::FrameCheck& format = check_named(check);
  const io::GatherRequest request{int64s_of(files), extents_of(places), int64s_of(numbers)};
  if (request.places.size() != request.files.size() || request.numbers.size() != request.files.size())
    throw nb::value_error("files, places and numbers must be equally long");
  if (const auto unreadable = request.unreadable_files(set, max_size); !unreadable.empty()) return to_list(unreadable);
  const nb::object data = new_array(NPY_UINT8, {io::total_size(request.places)});
  BlobObjects blobs;
  const io::Gathered gathered = blobs.without_gil(
      [&] { return io::gather(set, request, format, array_data(data), detaches ? &blobs : nullptr); });
  if (!gathered.failed_files.empty()) return to_list(gathered.failed_files);
  return nb::make_tuple(data, extents_to_array(gathered.payloads), blobs.by_record(data, gathered.payloads));
}

void add(io::FileSet& set, size_t index, const nb::bytes& path, uint64_t size, uint64_t stamp) {
  set.add(index, std::string(as_text(bytes_of(path))), size, stamp);
}

}  // namespace

void bind_file_set(nb::module_& module) {
  nb::class_<io::FileSet>(module, "FileSet").def(nb::init<size_t, size_t>()).def("add", add).def("gather", gather);
}

}  // namespace bale::python
