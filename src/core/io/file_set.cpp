#include "io/file_set.h"

#include <fcntl.h>
#include <sys/select.h>

#include <stdexcept>

namespace bale::io {
namespace {

// Of all sets in the process.
std::atomic<size_t> kept_count = 0;

}  // namespace

FileSet::~FileSet() {
  for (const File& file : files_) {
    if (file.kept_descriptor < 0) continue;
    close(file.kept_descriptor);
    --kept_count;
  }
}

void FileSet::add(size_t index, std::string path, uint64_t size, uint64_t stamp) {
  File& file = files_.at(index);
  if (!stamp) throw std::invalid_argument("the file's version has not been confirmed");
  if (!file.stamp) {
    file.path = std::move(path);
    file.size = size;
  }
  file.stamp = stamp;
}

std::optional<uint64_t> FileSet::size_of(size_t index) const {
  if (index >= files_.size() || !files_[index].stamp) return {};
  return files_[index].size;
}

void FileSet::try_to_keep(File& file, int descriptor) const {
  if (kept_count++ < max_kept_) {
    // If possible, the low numbers are left to the rest of the program, because `select` can wait only for those.
    int kept = fcntl(descriptor, F_DUPFD_CLOEXEC, FD_SETSIZE);
    if (kept < 0) kept = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    int none = -1;
    if (kept >= 0 && file.kept_descriptor.compare_exchange_strong(none, kept)) return;
    if (kept >= 0) close(kept);
  }
  --kept_count;
}

FileSet::OpenFile::OpenFile(FileSet& set, size_t index)
    : stamp_(set.files_[index].stamp), descriptor_(set.files_[index].kept_descriptor) {
  if (descriptor_ >= 0) return;
  File& file = set.files_[index];
  // Without O_NONBLOCK, this would hang if a pipe had taken the file's place.
  descriptor_ = open(file.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  if (descriptor_ < 0) return;
  temporary_.emplace(descriptor_);
  if (kept_count < set.max_kept_ && is_unchanged()) set.try_to_keep(file, descriptor_);
}

}  // namespace bale::io
