#include "io/litdata_file.h"

#include "formats/litdata/item.h"

namespace bale::io {
namespace {

void detach_leaves(SparseRead& read, const std::vector<bool>& is_blob) try {
  if (is_blob.empty() || !read.load(sizeof(uint32_t) * is_blob.size())) return;
  litdata::ItemReader item({read.data(), read.size()}, is_blob.size());
  for (const bool may_detach : is_blob) {
    const Bytes leaf = item.next();
    const auto start = size_t(leaf.data() - read.data());
    if (may_detach) read.detach({start, start + leaf.size()});
  }
} catch (const Error&) {
  return;  // The decoder will say what is wrong, and with which record.
}

}  // namespace

std::optional<std::vector<Extent>> read_litdata_items(int descriptor, std::span<const Extent> places,
                                                      const std::vector<bool>& is_blob, uint8_t* to, BlobStore& blobs) {
  std::vector<SparseRead> reads;
  std::vector<Extent> items;
  size_t at = 0;
  for (const Extent place : places) {
    SparseRead& read = reads.emplace_back(descriptor, place.start, std::span(to + at, place.size()), 0);
    detach_leaves(read, is_blob);
    if (!read.load(read.size())) return {};
    items.push_back({at, at + read.size()});
    at += read.size();
  }
  SparseRead::allocate_blobs(reads, blobs);
  if (!std::ranges::all_of(reads, &SparseRead::fill_blobs)) return {};
  return items;
}

}  // namespace bale::io
