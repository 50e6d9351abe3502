// Scattered reads of a local file that is not in the page cache.
#pragma once

#include <fcntl.h>

#include <chrono>
#include <span>

#include "python/support.h"

namespace bale::python {

// Watches the reads of `places`. Once they wait for the disk, it asks for all the rest at once, and the disk works on
// them in parallel. The clock tells, since asking the kernel what is cached would cost a call, and few file systems
// say.
class ColdReads {
 public:
  ColdReads(int descriptor, std::span<const Extent> places) : descriptor_(descriptor), places_(places) {}

  // Like `read_fully`, for an `extent` that begins in the place at `index`.
  ssize_t read(size_t index, uint8_t* to, Extent extent) {
    if (slow_reads_ == kEnoughSlowReads || index + 1 >= places_.size()) return read_fully(descriptor_, to, extent);
    const auto began = std::chrono::steady_clock::now();
    const ssize_t got = read_fully(descriptor_, to, extent);
    // From the cache, a byte takes well under a nanosecond.
    const auto allowed = kSlowRead + std::chrono::nanoseconds(extent.end - extent.start);
    if (std::chrono::steady_clock::now() - began > allowed && ++slow_reads_ == kEnoughSlowReads) announce(index + 1);
    return got;
  }

 private:
  static constexpr std::chrono::microseconds kSlowRead{25};
  // One may be a thread that was interrupted.
  static constexpr int kEnoughSlowReads = 2;

  void announce([[maybe_unused]] size_t first) const {
#ifdef POSIX_FADV_WILLNEED
    for (const Extent place : places_.subspan(first))
      if (place.end > place.start)  // A length of 0 would mean the rest of the file.
        posix_fadvise(descriptor_, off_t(place.start), off_t(place.end - place.start), POSIX_FADV_WILLNEED);
#endif
  }

  int descriptor_;
  std::span<const Extent> places_;
  int slow_reads_ = 0;
};

}  // namespace bale::python
