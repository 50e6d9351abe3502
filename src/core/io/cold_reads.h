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

// Tells from their times when reads wait for the disk. Asking the kernel what is cached would cost a system call for
// each read, and few file systems can answer.
class ColdDetector {
 public:
  // Runs `read`, which makes about `calls` system calls for `size` bytes. Returns true once at most: when the reads
  // have just turned out to be cold.
  template <class Read>
  bool run(size_t calls, size_t size, Read&& read) {
    if (is_cold_) {
      read();
      return false;
    }
    const auto began = std::chrono::steady_clock::now();
    read();
    if (std::chrono::steady_clock::now() - began <= kSlowRead + kCachedCall * calls + kCachedByte * size) {
      fast_calls_ += calls;
      return false;
    }
    is_cold_ = fast_calls_ < kMaxFastCalls;
    fast_calls_ = 0;
    return is_cold_;
  }

 private:
  static constexpr std::chrono::nanoseconds kSlowRead{25'000}, kCachedCall{2'000}, kCachedByte{1};
  // Among thousands of reads, some are slow only because the thread was preempted. Two must come this close together.
  static constexpr size_t kMaxFastCalls = 64;

  // Since the last slow read.
  size_t fast_calls_ = kMaxFastCalls;
  bool is_cold_ = false;
};

// Reads `places`. Once they wait for the disk, it asks the kernel to prefetch all the remaining places, so that the
// disk works on them in parallel.
class ColdReads {
 public:
  ColdReads(int descriptor, std::span<const Extent> places) : descriptor_(descriptor), places_(places) {}

  int descriptor() const { return descriptor_; }

  // Like `read_fully`, for an `extent` that begins in the place at `index`.
  ssize_t read(size_t index, uint8_t* to, Extent extent) {
    if (index + 1 >= places_.size()) return read_fully(descriptor_, to, extent);
    ssize_t got = 0;
    if (detector_.run(1, extent.size(), [&] { got = read_fully(descriptor_, to, extent); }))
      announce(descriptor_, places_.subspan(index + 1));
    return got;
  }

 private:
  int descriptor_;
  std::span<const Extent> places_;
  ColdDetector detector_;
};

}  // namespace bale::io
