#include "python/blobs.h"

namespace bale::python {

std::vector<uint8_t*> BlobObjects::allocate(std::span<const Bytes> gaps) {
  released_.reset();
  std::vector<uint8_t*> memory;
  memory.reserve(gaps.size());
  for (const Bytes gap : gaps) {
    blobs_.push_back({gap.data(), new_large_bytes(gap.size())});
    memory.push_back(bytes_data(blobs_.back().bytes));
  }
  released_.emplace();
  return memory;
}

nb::list BlobObjects::by_record(nb::handle data, std::span<const Extent> records) const {
  nb::list dicts;
  if (blobs_.empty()) return dicts;
  const uint8_t* const base = array_data(data);
  for (const Extent record : records) {
    nb::dict found;
    auto blob = std::ranges::lower_bound(blobs_, base + record.start, {}, &Blob::gap);
    for (; blob != blobs_.end() && blob->gap < base + record.end; ++blob)
      put(found, nb::int_(blob->gap - base), blob->bytes);
    dicts.append(found);
  }
  return dicts;
}

message::DetachedBlobs BlobObjects::by_address() const {
  message::DetachedBlobs detached;
  for (const Blob& blob : blobs_) detached[blob.gap] = bytes_of(blob.bytes);
  return detached;
}

void add_blobs(const Buffer& data, nb::handle blobs, message::DetachedBlobs& detached) {
  for (const auto [offset, blob] : nb::cast<nb::dict>(blobs)) {
    const Bytes bytes = bytes_of(nb::cast<nb::bytes>(blob));
    const auto start = nb::cast<uint64_t>(offset);
    detached[data.slice({start, start + bytes.size()}).data()] = bytes;
  }
}

message::DetachedBlobs detached_blobs(const nb::list& blocks) {
  message::DetachedBlobs detached;
  for (const nb::handle block : blocks)
    if (nb::len(block) > 2)
      for (const nb::handle blobs : nb::object(block[2])) add_blobs(Buffer(block[0]), blobs, detached);
  return detached;
}

void attach(const columns::Slot& slot, const message::DetachedBlobs& detached) {
  if (detached.empty()) return;
  for (const columns::Column* column = slot.first(); column; column = column->next.get()) {
    for (columns::String& string : column->strings)
      if (string.bytes().size() >= io::kSmallestDetached)
        if (const auto found = detached.find(string.bytes().data()); found != detached.end())
          string = columns::String::of_object(found->second);
    attach(column->items, detached);
    if (column->fields)
      for (const auto& field : column->fields->all()) attach(field->slot, detached);
  }
}

}  // namespace bale::python
