#include "io/sparse_read.h"

#include "base/crc32c.h"
#include "io/read.h"
#include "message/reader.h"

namespace bale::io {

bool SparseRead::read(Extent part, uint8_t* to) const {
  return read_fully(descriptor_, to, {offset_ + part.start, offset_ + part.end}) == ssize_t(part.size());
}

bool SparseRead::load(size_t end) {
  if (end <= filled_) return true;
  const size_t stop = std::min(std::max(end, filled_ + step_), size());
  if (end > stop || !read({filled_, stop}, data() + filled_)) return false;
  filled_ = stop;
  step_ = std::min(2 * step_, kSmallestDetached / 2);
  return true;
}

void SparseRead::detach(Extent blob) {
  if (blob.size() < kSmallestDetached || blob.end > size() || !load(blob.start)) return;
  blobs_.push_back({blob});
  filled_ = std::max<size_t>(filled_, blob.end);
  step_ = kHeadSize;
}

void SparseRead::detach_blobs_of_message(Extent message) {
  if (!load(std::min<size_t>(message.start + kHeadSize / 2, message.end))) return;
  const Bytes head = from(message.start);
  std::vector<Extent> found;
  try {
    const Bytes structure = message::structure_of(head.first(std::min<size_t>(head.size(), message.size())));
    message::Reader reader(structure);
    message::DataCursor cursor{message::kHeaderSize + structure.size(), message.size()};
    message::skip(reader.next(), reader, cursor, 0, &found);
  } catch (const Error&) {
    return;
  }
  for (const auto [start, end] : found) detach({message.start + start, message.start + end});
}

void SparseRead::allocate_blobs(std::span<SparseRead> reads, BlobStore& store) {
  std::vector<Bytes> gaps;
  for (const SparseRead& read : reads)
    for (const Blob& blob : read.blobs_) gaps.emplace_back(read.data() + blob.gap.start, blob.gap.size());
  if (gaps.empty()) return;
  const std::vector<uint8_t*> memory = store.allocate(gaps);
  size_t index = 0;
  for (SparseRead& read : reads)
    for (Blob& blob : read.blobs_) blob.memory = memory[index++];
}

std::optional<uint32_t> SparseRead::check(Extent part) const {
  uint32_t crc = 0;
  auto blob = std::ranges::lower_bound(blobs_, part.start, {}, [](const Blob& one) { return one.gap.start; });
  for (; blob != blobs_.end() && blob->gap.start < part.end; ++blob) {
    if (!read(blob->gap, blob->memory)) return {};
    crc = crc32c({data() + part.start, data() + blob->gap.start}, crc);
    crc = crc32c({blob->memory, blob->gap.size()}, crc);
    part.start = blob->gap.end;
  }
  return crc32c({data() + part.start, data() + part.end}, crc);
}

bool SparseRead::fill_blobs() const {
  return std::ranges::all_of(blobs_, [&](const Blob& blob) { return read(blob.gap, blob.memory); });
}

}  // namespace bale::io
