#include "io/frames_at.h"

namespace bale::io {

constinit const FrameCheck kNoCheck{
    [](Bytes frame, uint64_t, int64_t) { return std::optional(Extent{0, frame.size()}); }};

bool FramesAt::may_have_blobs() const {
  return format.detach_blobs && total_size(places) >= places.size() * kSmallestDetached / 2;
}

void FramesAt::start_sparse_reads(ColdReads& file, std::vector<SparseRead>& reads) const {
  constexpr size_t kHeadSize = SparseRead::kHeadSize;
  for (size_t index = 0, at = 0; index < places.size(); at += places[index++].size()) {
    const Extent place = places[index];
    if (place.size() < kSmallestDetached) continue;
    if (file.read(index, to + at, {place.start, place.start + kHeadSize}) != ssize_t{kHeadSize}) continue;
    SparseRead read(file.descriptor(), place.start, {to + at, place.size()}, kHeadSize);
    format.detach_blobs(read);
    if (read.has_blobs() && read.load(read.size())) reads.push_back(std::move(read));
  }
}

bool FramesAt::read(ColdReads& file, std::span<SparseRead> sparse_reads, std::span<Extent> payloads) const {
  auto next_sparse = sparse_reads.begin();
  const auto is_sparse = [&](size_t at) { return next_sparse != sparse_reads.end() && next_sparse->data() == to + at; };
  for (size_t index = 0, at = 0, filled = 0; index < places.size(); at += places[index++].size()) {
    const Extent place = places[index];
    std::optional<Extent> payload;
    if (is_sparse(at)) {
      next_sparse->use_descriptor(file.descriptor());
      payload = format.check_sparse(*next_sparse++, numbers[index]);
    } else {
      if (at >= filled) {
        // Adjacent frames are read together.
        Extent adjacent = place;
        for (const Extent next : places.subspan(index + 1)) {
          if (next.start != adjacent.end || is_sparse(at + adjacent.size())) break;
          adjacent.end = next.end;
        }
        if (file.read(index, to + at, adjacent) != ssize_t(adjacent.size())) return false;
        filled = at + adjacent.size();
      }
      payload = format.check({to + at, place.size()}, place.start, numbers[index]);
    }
    if (!payload) return false;
    payloads[index] = {at + payload->start, at + payload->end};
  }
  return true;
}

}  // namespace bale::io
