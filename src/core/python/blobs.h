// Large byte strings that are read straight into `bytes` objects, and leave gaps in the buffer of their records.
#pragma once

#include "columns/column.h"
#include "io/sparse_read.h"
#include "message/reader.h"
#include "python/support.h"

namespace bale::python {

// Makes and holds the objects for one read.
class BlobObjects final : public io::BlobStore {
 public:
  // Runs a read that uses this store. The GIL is released, except while the objects are made.
  template <class Read>
  auto without_gil(Read&& read) {
    struct Reacquire {
      std::optional<ReleaseGil>& released;
      ~Reacquire() { released.reset(); }
    } const at_exit{released_};
    released_.emplace();
    return read();
  }

  bool empty() const { return blobs_.empty(); }

  // For each of the `records` in the array `data`, a dict of its blobs by the offsets of their gaps in `data`.
  // The list is empty if there are no blobs at all.
  nb::list by_record(nb::handle data, std::span<const Extent> records) const;

  message::DetachedBlobs by_address() const;

 private:
  struct Blob {
    const uint8_t* gap;
    nb::object bytes;
  };

  std::vector<uint8_t*> allocate(std::span<const Bytes> gaps) override;

  std::vector<Blob> blobs_;
  std::optional<ReleaseGil> released_;
};

// Adds the blobs in a dict from `by_record`, by the addresses of their gaps in `data`.
void add_blobs(const Buffer& data, nb::handle blobs, message::DetachedBlobs& detached);

// The blobs of the blocks given to `Payloads`. A block may have a third part, which is a list from `by_record`.
message::DetachedBlobs detached_blobs(const nb::list& blocks);

// Points the strings that are gaps to their blobs.
void attach(const columns::Slot& slot, const message::DetachedBlobs& detached);

// The blob if `value` is a gap, or else a copy of `value`.
inline nb::object bytes_value(Bytes value, const message::DetachedBlobs* detached) {
  if (!detached || value.size() < io::kSmallestDetached) return new_bytes(value);
  const auto found = detached->find(value.data());
  return found == detached->end() ? new_bytes(value) : bytes_object_of(found->second);
}

}  // namespace bale::python
