// Scattered reads of a local file that is not in the page cache.
#pragma once

#include <fcntl.h>

#include <chrono>
#include <span>

#include "io/read.h"

namespace bale::io {

// Asks the kernel to prefetch these parts of a file.
inline void announce([[maybe_unused]] int descriptor, [[maybe_unused]] std::span<const Extent> places) {
#ifdef POSIX_FADV_WILLNEED
  for (const Extent place : places)
    if (place.end > place.start)  // A length of 0 would mean the rest of the file.
      posix_fadvise(descriptor, off_t(place.start), off_t(place.size()), POSIX_FADV_WILLNEED);
#endif
}

// Times the reads of `places`. Once they wait for the disk, it asks the kernel to prefetch all the remaining places, so
// that the disk works on them in parallel. Asking the kernel what is cached would cost a system call for each read, and
// few file systems can answer.
class ColdReads {
 public:
  static constexpr std::chrono::microseconds kSlowRead{25};
  // A single slow read may only mean that the thread was preempted.
  static constexpr int kEnoughSlowReads = 2;

  ColdReads(int descriptor, std::span<const Extent> places) : descriptor_(descriptor), places_(places) {}

  int descriptor() const { return descriptor_; }

  // Like `read_fully`, for an `extent` that begins in the place at `index`.
  ssize_t read(size_t index, uint8_t* to, Extent extent) {
    if (slow_reads_ == kEnoughSlowReads || index + 1 >= places_.size()) return read_fully(descriptor_, to, extent);
    const auto began = std::chrono::steady_clock::now();
    const ssize_t got = read_fully(descriptor_, to, extent);
    // From the cache, a byte takes well under a nanosecond.
    const auto allowed = kSlowRead + std::chrono::nanoseconds(extent.size());
    if (std::chrono::steady_clock::now() - began > allowed && ++slow_reads_ == kEnoughSlowReads)
      announce(descriptor_, places_.subspan(index + 1));
    return got;
  }

 private:
  int descriptor_;
  std::span<const Extent> places_;
  int slow_reads_ = 0;
};

}  // namespace bale::io
