// Reading local files.
//
// Everything in this folder reads with `pread` into memory that the caller provides, and includes no Python header, so
// it runs without the GIL. Any number of threads may read from one descriptor.
#pragma once

#include <sys/types.h>

#include "base/bytes.h"

namespace bale::io {

// Sets a function that every thread calls after about 64 MiB of reads. It may throw, to interrupt the read.
// Call this before any read starts.
void set_interrupt_check(void (*check)());

// Returns how many bytes arrived before the file ended, or the negated errno.
ssize_t read_fully(int descriptor, uint8_t* to, Extent extent);

// The sum of the sizes. Throws std::invalid_argument if an extent ends before it starts, or if the sum overflows.
size_t total_size(std::span<const Extent> extents);

// Reads the extents back to back into `to`, which has room for their `total_size`. Adjacent extents take one system
// call. Returns how many bytes arrived before an extent was cut short by the end of the file, or the negated errno.
ssize_t read_extents(int descriptor, std::span<const Extent> extents, uint8_t* to);

}  // namespace bale::io
