// Many local files that threads read by their index, without the GIL and within a bounded number of descriptors.
//
// A file is opened when it is read. If the process has descriptors to spare, it then stays open for the life of the
// set. Otherwise it is closed again at once. Nothing is evicted: reads are spread evenly over the files, so no choice
// of open files is better than another, and a descriptor that never changes needs no lock.
#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "io/handle.h"

namespace bale::io {

class FileSet {
 public:
  // A file is kept open only while all sets together keep fewer than `max_kept`.
  FileSet(size_t count, size_t max_kept) : files_(count), max_kept_(max_kept) {}
  FileSet(const FileSet&) = delete;
  ~FileSet();

  // Makes a file readable for as long as it has this `stamp_of`. For a file that was added before, it only changes
  // the stamp. Calls must not overlap one another, but they may overlap reads.
  void add(size_t index, std::string path, uint64_t size, uint64_t stamp);

  // Nothing if there is no such file, or it has not been added.
  std::optional<uint64_t> size_of(size_t index) const;

  // A file of the set that was added, open for the life of this object. Its descriptor is negative if opening failed.
  class OpenFile {
   public:
    OpenFile(FileSet& set, size_t index);

    int descriptor() const { return descriptor_; }

    // Call this after reading. It tells whether what was read is from the version that was added.
    bool is_unchanged() const { return stamp_of(descriptor_) == stamp_.load(); }

   private:
    const std::atomic<uint64_t>& stamp_;
    int descriptor_;
    std::optional<Handle> temporary_;
  };

 private:
  struct File {
    std::string path;
    uint64_t size = 0;
    // It is 0 until the members above are set.
    std::atomic<uint64_t> stamp = 0;
    std::atomic<int> kept_descriptor = -1;
  };

  void try_to_keep(File& file, int descriptor) const;

  std::vector<File> files_;
  size_t max_kept_;
};

}  // namespace bale::io
