// What a column is made of. Each costs nothing for as long as the data is regular.
#pragma once

#include "base/memory.h"

namespace bale::columns {

// Which rows have a value, in ascending order.
class Rows {
 public:
  size_t count() const { return count_; }

  [[gnu::always_inline]] void add(size_t row) {
    if (row != count_) list(row);
    ++count_;
  }

  void add(size_t first, size_t count) {
    if (first == count_) count_ += count;
    else
      for (size_t row = first; row < first + count; ++row) add(row);
  }

  void add(std::span<const int64_t> rows) {
    if (rows.empty()) return;
    if (size_t(rows.back()) + 1 != count_ + rows.size()) {
      make_room();
      std::ranges::copy(rows, listed_.extend(rows.size()));
    }
    count_ += rows.size();
  }

  Vector<int64_t> take();

 private:
  [[gnu::always_inline]] void list(size_t row) {
    if (listed_.is_full()) [[unlikely]]
      make_room();
    listed_.push_back(int64_t(row));
  }
  void make_room();
  void list_the_first();

  size_t count_ = 0;
  // Empty while the rows are 0, 1, 2 and so on.
  Vector<int64_t> listed_;
};

// How many items each value has.
class Lengths {
 public:
  size_t total() const { return total_; }
  bool vary() const { return !offsets_.empty(); }
  size_t first() const { return first_; }

  [[gnu::always_inline]] void add(size_t length) {
    if (length != usual_) add_unusual(length);
    total_ += length;
    ++count_;
  }

  void add_ones(size_t count) {
    if (usual_ == 1) {
      total_ += count;
      count_ += count;
    } else {
      for (; count; --count) add(1);
    }
  }

  // Where each value begins, and where the last ends. Empty unless the lengths vary.
  Vector<int64_t> take_offsets() { return std::move(offsets_); }

 private:
  void add_unusual(size_t length);

  // The length that all have, if there is one.
  size_t usual_ = SIZE_MAX;
  size_t count_ = 0, total_ = 0, first_ = 0;
  Vector<int64_t> offsets_;
};

// Numbers, back to back. Long runs wait until the total is known, so that they are written only once.
class Numbers {
 public:
  // Fills `to` from the numbers as they are stored.
  using Decode = void (*)(Bytes stored, std::span<uint8_t> to);

  template <class Number>
  void add(Number number) {
    store(extend(sizeof number), number);
  }

  // Room for the caller to fill at once, and the way to give back its end.
  uint8_t* extend(size_t size) { return written_.extend(size); }

  void drop(size_t size) { written_.drop(size); }

  // `stored` must outlive `finish`. It takes `size` bytes once decoded. Without `decode` it is copied.
  void add_run(Bytes stored, size_t size, Decode decode = nullptr) {
    if (size >= kShortestWaiting) waiting_.push_back({written_.size(), stored, size, decode});
    else if (decode) decode(stored, {extend(size), size});
    else copy_bytes(extend(size), stored);
  }

  void finish();
  Vector<uint8_t> take() { return std::move(written_); }

 private:
  static constexpr size_t kShortestWaiting = 512;

  struct Run {
    // How much of `written_` comes before it.
    size_t position;
    Bytes stored;
    size_t size;
    Decode decode;
  };

  Vector<uint8_t> written_;
  Vector<Run> waiting_;
};

}  // namespace bale::columns
