// Reading a part of a file so that its large strings of bytes go straight into their objects, and are checked there.
#pragma once

#include "base/crc32c.h"
#include "columns/column.h"
#include "message/reader.h"
#include "python/support.h"

namespace bale::python {

// For smaller blobs, the extra reads cost more than a copy.
constexpr size_t kSmallestDetached = size_t{48} << 10;

// All else is read into a buffer, where each blob leaves a gap. First `load` and `detach` walk forward through it, then
// `allocate` makes the objects, and then `check` fills them. What makes or gives objects needs the GIL.
class SparseRead {
 public:
  // Enough for the start of most records, up to their first blob.
  static constexpr size_t kHeadSize = 1024;

  // `data` is for the bytes from `offset` on, and has the first `filled` of them.
  SparseRead(int descriptor, uint64_t offset, std::span<uint8_t> data, size_t filled)
      : descriptor_(descriptor), offset_(offset), data_(data), filled_(filled) {}

  uint8_t* data() const { return data_.data(); }
  size_t size() const { return data_.size(); }
  bool has_blobs() const { return !blobs_.empty(); }

  // What has arrived from `start` on.
  Bytes from(size_t start) const { return Bytes(data_).first(filled_).subspan(std::min(start, filled_)); }

  // Whether the bytes up to `end` are there now. It reads ahead, and the more the longer no blob has come.
  bool load(size_t end) {
    if (end <= filled_) return true;
    const size_t stop = std::min(std::max(end, filled_ + step_), size());
    if (end > stop || !read({filled_, stop}, data() + filled_)) return false;
    filled_ = stop;
    step_ = std::min(2 * step_, kSmallestDetached / 2);
    return true;
  }

  void detach(Extent blob) {
    if (blob.end - blob.start < kSmallestDetached || blob.end > size() || !load(blob.start)) return;
    blobs_.push_back({blob});
    filled_ = std::max<size_t>(filled_, blob.end);
    step_ = kHeadSize;
  }

  // Nothing is checked yet, so what is wrong with the message is left for later.
  void detach_blobs_of_message(Extent message) try {
    if (!load(std::min<size_t>(message.start + kHeadSize / 2, message.end))) return;
    const Bytes head = from(message.start);
    const Bytes structure = message::structure_of(head.first(std::min(head.size(), message.end - message.start)));
    message::Reader reader(structure);
    message::DataCursor cursor{message::kHeaderSize + structure.size(), message.end - message.start};
    std::vector<Extent> found;
    message::skip(reader.next(), reader, cursor, 0, &found);
    for (const auto [start, end] : found) detach({message.start + start, message.start + end});
  } catch (const Error&) {
  }

  void allocate() {
    for (Blob& blob : blobs_) blob.bytes = new_large_bytes(blob.gap.end - blob.gap.start);
  }

  // The CRC-32C of a part that was loaded. Each of its blobs is read now, and checked while it is in the cache.
  std::optional<uint32_t> check(Extent part) const {
    uint32_t crc = 0;
    for (const Blob& blob : blobs_among(part)) {
      if (!read(blob.gap, bytes_data(blob.bytes))) return {};
      crc = crc32c(bytes_of(blob.bytes), crc32c({data() + part.start, data() + blob.gap.start}, crc));
      part.start = blob.gap.end;
    }
    return crc32c({data() + part.start, data() + part.end}, crc);
  }

  // In place of `check`, for a format without checksums.
  bool fill_blobs() const {
    return std::ranges::all_of(blobs_, [&](const Blob& blob) { return read(blob.gap, bytes_data(blob.bytes)); });
  }

  // By the offset of their gap, plus `base`.
  nb::dict blobs_in(Extent part, size_t base = 0) const {
    nb::dict found;
    for (const Blob& blob : blobs_among(part)) put(found, nb::int_(base + blob.gap.start), blob.bytes);
    return found;
  }

 private:
  struct Blob {
    Extent gap;
    nb::object bytes = {};
  };

  bool read(Extent part, uint8_t* to) const {
    return read_fully(descriptor_, to, {offset_ + part.start, offset_ + part.end}) == ssize_t(part.end - part.start);
  }

  std::span<const Blob> blobs_among(Extent part) const {
    const auto start_of = [](const Blob& blob) { return blob.gap.start; };
    return {std::ranges::lower_bound(blobs_, part.start, {}, start_of),
            std::ranges::lower_bound(blobs_, part.end, {}, start_of)};
  }

  int descriptor_;
  uint64_t offset_;
  std::span<uint8_t> data_;
  size_t filled_, step_ = kHeadSize;
  std::vector<Blob> blobs_;
};

// Adds what `blobs_in` gave, by the addresses of the gaps in `data`.
inline void add_blobs(const Buffer& data, nb::handle blobs, message::DetachedBlobs& detached) {
  for (const auto [offset, blob] : nb::cast<nb::dict>(blobs)) {
    const Bytes bytes = bytes_of(nb::cast<nb::bytes>(blob));
    const auto start = nb::cast<uint64_t>(offset);
    detached[data.slice({start, start + bytes.size()}).data()] = bytes;
  }
}

// Of blocks for `Payloads`, which may have a third part: the blobs of each record.
inline message::DetachedBlobs detached_blobs(const nb::list& blocks) {
  message::DetachedBlobs detached;
  for (const nb::handle block : blocks)
    if (nb::len(block) > 2)
      for (const nb::handle blobs : nb::object(block[2])) add_blobs(Buffer(block[0]), blobs, detached);
  return detached;
}

// Points the strings that are gaps to their blobs.
inline void attach(const columns::Slot& slot, const message::DetachedBlobs& detached) {
  if (detached.empty()) return;
  for (const columns::Column* column = slot.first(); column; column = column->next.get()) {
    for (columns::String& string : column->strings)
      if (string.bytes().size() >= kSmallestDetached)
        if (const auto found = detached.find(string.bytes().data()); found != detached.end())
          string = columns::String::of_object(found->second);
    attach(column->items, detached);
    if (column->fields)
      for (const auto& field : column->fields->all()) attach(field->slot, detached);
  }
}

// The blob if `value` is a gap, or else a copy of `value`.
inline nb::object bytes_value(Bytes value, const message::DetachedBlobs* detached) {
  if (!detached || value.size() < kSmallestDetached) return new_bytes(value);
  const auto found = detached->find(value.data());
  return found == detached->end() ? new_bytes(value) : bytes_object_of(found->second);
}

}  // namespace bale::python
