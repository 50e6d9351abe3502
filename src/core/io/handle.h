// A descriptor that closes with its last reference, so no thread can lose it in the middle of a read.
// A `__del__` in Python could do that too, but would swallow a Ctrl-C that arrived while it ran.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <initializer_list>

namespace bale::io {

struct Handle {
  explicit Handle(int descriptor) : descriptor(descriptor) {}
  Handle(const Handle&) = delete;
  ~Handle() { close(descriptor); }

  // A number that changes with the file's size and times, or 0 while it is the accepted one.
  uint64_t new_stamp() const {
    struct stat status;
    if (fstat(descriptor, &status) != 0) return accepted_stamp + 1;
#ifdef __APPLE__
    const timespec modified = status.st_mtimespec, changed = status.st_ctimespec;
#else
    const timespec modified = status.st_mtim, changed = status.st_ctim;
#endif
    auto stamp = uint64_t(status.st_size);
    for (const int64_t part : {modified.tv_sec, modified.tv_nsec, changed.tv_sec, changed.tv_nsec})
      stamp = stamp * 0x9e3779b97f4a7c15 + uint64_t(part);
    stamp |= uint64_t{1} << 63;
    return stamp == accepted_stamp ? 0 : stamp;
  }

  const int descriptor;
  uint64_t accepted_stamp = 0;
};

}  // namespace bale::io
