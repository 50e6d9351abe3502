// A descriptor that closes with its last reference, so no thread can lose it in the middle of a read.
// A `__del__` in Python could do that too, but would swallow a Ctrl-C that arrived while it ran.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <initializer_list>

namespace bale::io {

// A number that changes with the file's inode, size and times. It is 0 only if the file cannot be examined.
inline uint64_t stamp_of(int descriptor) {
  struct stat status;
  if (fstat(descriptor, &status) != 0) return 0;
#ifdef __APPLE__
  const timespec modified = status.st_mtimespec, changed = status.st_ctimespec;
#else
  const timespec modified = status.st_mtim, changed = status.st_ctim;
#endif
  auto stamp = uint64_t(status.st_ino);
  for (const int64_t part : {int64_t{status.st_size}, int64_t{modified.tv_sec}, int64_t{modified.tv_nsec},
                             int64_t{changed.tv_sec}, int64_t{changed.tv_nsec}})
    stamp = stamp * 0x9e3779b97f4a7c15 + uint64_t(part);
  return stamp | uint64_t{1} << 63;
}

struct Handle {
  explicit Handle(int descriptor) : descriptor(descriptor) {}
  Handle(const Handle&) = delete;
  ~Handle() { close(descriptor); }

  // The file's stamp, or 0 while it is the accepted one.
  uint64_t new_stamp() const {
    const uint64_t stamp = stamp_of(descriptor);
    if (!stamp) return accepted_stamp + 1;
    return stamp == accepted_stamp ? 0 : stamp;
  }

  const int descriptor;
  uint64_t accepted_stamp = 0;
};

}  // namespace bale::io
