#include "io/gather.h"

namespace bale::io {
namespace {

// The request, sorted by file and offset.
struct SortedRequest {
  explicit SortedRequest(const GatherRequest& request) {
    const size_t count = request.files.size();
    keys.reserve(count);
    for (size_t position = 0; position < count; ++position)
      keys.push_back({__uint128_t(request.files[position]) << 64 | request.places[position].start, position});
    std::ranges::sort(keys, {}, &Key::file_and_offset);
    places.reserve(count);
    numbers.reserve(count);
    for (const Key& key : keys) {
      places.push_back(request.places[key.position]);
      numbers.push_back(request.numbers[key.position]);
    }
  }

  struct Key {
    __uint128_t file_and_offset;
    // In the request.
    size_t position;

    size_t file() const { return size_t(file_and_offset >> 64); }
  };

  std::vector<Key> keys;
  std::vector<Extent> places;
  std::vector<int64_t> numbers;
};

// The records of one file.
struct Part {
  size_t file;
  // Of its first record in the sorted request.
  size_t first;
  FramesAt frames;
  size_t sparse_count = 0;
};

std::vector<Part> split_by_file(const SortedRequest& sorted, const FrameCheck& format, uint8_t* to) {
  std::vector<Part> parts;
  const size_t count = sorted.keys.size();
  for (size_t first = 0, end = 0; first < count; first = end) {
    const size_t file = sorted.keys[first].file();
    while (end < count && sorted.keys[end].file() == file) ++end;
    const auto places = std::span(sorted.places).subspan(first, end - first);
    parts.push_back({file, first, {format, places, std::span(sorted.numbers).subspan(first, end - first), to}});
    to += total_size(places);
  }
  return parts;
}

// Like ColdReads, but across files: once reads wait for the disk, it has the kernel prefetch from all the other files.
class ColdFiles {
 public:
  ColdFiles(FileSet& set, std::span<const Part> parts) : set_(set), parts_(parts) {}

  // Calls `read`, which reads from the file of `part`.
  template <class Read>
  void time(const Part& part, Read&& read) {
    if (!detector_.run(part.frames.places.size(), total_size(part.frames.places), read)) return;
    const std::span later(&part + 1, std::to_address(parts_.end()));
    for (const Part& other : later) announce(FileSet::OpenFile(set_, other.file).descriptor(), other.frames.places);
  }

 private:
  FileSet& set_;
  std::span<const Part> parts_;
  ColdDetector detector_;
};

}  // namespace

std::vector<int64_t> GatherRequest::unreadable_files(const FileSet& set, uint64_t max_size) const {
  std::vector<int64_t> found;
  for (size_t position = 0; position < files.size(); ++position) {
    const auto size = set.size_of(size_t(files[position]));
    const Extent place = places[position];
    if (!size || place.start > place.end || place.end > *size || place.size() > max_size)
      found.push_back(files[position]);
  }
  std::ranges::sort(found);
  found.erase(std::ranges::unique(found).begin(), found.end());
  return found;
}

Gathered gather(FileSet& set, const GatherRequest& request, const FrameCheck& format, uint8_t* to, BlobStore* blobs) {
  const SortedRequest sorted(request);
  std::vector<Part> parts = split_by_file(sorted, format, to);
  ColdFiles cold_files(set, parts);

  // Allocating blobs takes the GIL, so it is done once for all files, which are opened again afterwards.
  std::vector<SparseRead> sparse_reads;
  for (Part& part : parts) {
    if (!blobs || !part.frames.may_have_blobs()) continue;
    const FileSet::OpenFile file(set, part.file);
    ColdReads reads(file.descriptor(), part.frames.places);
    const size_t known = sparse_reads.size();
    cold_files.time(part, [&] { part.frames.start_sparse_reads(reads, sparse_reads); });
    part.sparse_count = sparse_reads.size() - known;
  }
  if (blobs) SparseRead::allocate_blobs(sparse_reads, *blobs);

  Gathered gathered{std::vector<Extent>(sorted.keys.size()), {}};
  std::vector<Extent> payloads;
  std::span<SparseRead> sparse_left = sparse_reads;
  for (const Part& part : parts) {
    const FileSet::OpenFile file(set, part.file);
    ColdReads reads(file.descriptor(), part.frames.places);
    payloads.resize(part.frames.places.size());
    bool is_intact = false;
    cold_files.time(part, [&] { is_intact = part.frames.read(reads, sparse_left.first(part.sparse_count), payloads); });
    sparse_left = sparse_left.subspan(part.sparse_count);
    if (!is_intact || !file.is_unchanged()) gathered.failed_files.push_back(int64_t(part.file));
    const auto base = size_t(part.frames.to - to);
    for (size_t index = part.first; const Extent payload : payloads)
      gathered.payloads[sorted.keys[index++].position] = {base + payload.start, base + payload.end};
  }
  return gathered;
}

}  // namespace bale::io
