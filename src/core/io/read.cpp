#include "io/read.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "io/cold_reads.h"

namespace bale::io {
namespace {

void (*interrupt_check)() = nullptr;

std::vector<Extent> merge_adjacent(std::span<const Extent> extents) {
  std::vector<Extent> merged;
  merged.reserve(extents.size());
  for (const Extent extent : extents) {
    if (!merged.empty() && merged.back().end == extent.start) merged.back().end = extent.end;
    else merged.push_back(extent);
  }
  return merged;
}

}  // namespace

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

ssize_t read_fully(int descriptor, uint8_t* to, Extent extent) {
  constexpr size_t kBetweenChecks = 64 << 20, kCostOfCall = 4096;
  thread_local size_t unchecked = 0;
  size_t done = 0;
  while (extent.start + done < extent.end) {
    const size_t wanted = std::min<size_t>(extent.size() - done, kBetweenChecks);
    unchecked += wanted + kCostOfCall;
    if (unchecked > kBetweenChecks) {
      unchecked = 0;
      if (interrupt_check) interrupt_check();
    }
    const ssize_t got = pread(descriptor, to + done, wanted, off_t(extent.start + done));
    if (got == 0) break;
    if (got < 0 && errno != EINTR) return -errno;
    if (got > 0) done += size_t(got);
  }
  return ssize_t(done);
}

size_t total_size(std::span<const Extent> extents) {
  size_t total = 0;
  for (const Extent extent : extents)
    if (extent.start > extent.end || __builtin_add_overflow(total, extent.size(), &total))
      throw std::invalid_argument("an extent ends before it starts");
  return total;
}

ssize_t read_extents(int descriptor, std::span<const Extent> extents, uint8_t* to) {
  const std::vector<Extent> merged = merge_adjacent(extents);
  ColdReads reads(descriptor, merged);
  ssize_t done = 0;
  for (size_t index = 0; index < merged.size(); ++index) {
    const ssize_t got = reads.read(index, to + done, merged[index]);
    if (got < 0) return got;
    done += got;
    if (size_t(got) < merged[index].size()) break;
  }
  return done;
}

}  // namespace bale::io
