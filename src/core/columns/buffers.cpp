#include "columns/buffers.h"

#include <numeric>

#include "base/bulk_copy.h"

namespace bale::columns {

void Rows::list_the_first() {
  int64_t* const first = listed_.extend(count_);
  std::iota(first, first + count_, 0);
}

void Rows::make_room() {
  if (listed_.empty()) list_the_first();
}

Vector<int64_t> Rows::take() {
  if (listed_.empty()) list_the_first();
  return std::move(listed_);
}

void Lengths::add_unusual(size_t length) {
  if (count_ == 0) {
    usual_ = first_ = length;
    return;
  }
  if (!vary())
    for (size_t index = 0; index <= count_; ++index) offsets_.push_back(int64_t(index * first_));
  usual_ = SIZE_MAX;
  offsets_.push_back(int64_t(total_ + length));
}

void Numbers::finish() {
  if (waiting_.empty()) return;
  size_t total = written_.size();
  for (const Run& run : waiting_) total += run.size;
  Vector<uint8_t> all;
  uint8_t* to = all.extend(total);
  const BulkCopier copier(total);
  size_t done = 0;
  for (const Run& run : waiting_) {
    to = copy_bytes(to, Bytes(written_).subspan(done, run.position - done));
    done = run.position;
    if (run.decode) run.decode(run.stored, {to, run.size});
    else copier.copy(to, run.stored);
    to += run.size;
  }
  copy_bytes(to, Bytes(written_).subspan(done));
  written_ = std::move(all);
  waiting_ = {};
}

}  // namespace bale::columns
