// Memory that any thread may take and give back, and a vector whose memory an array can adopt.
#pragma once

#include <algorithm>
#include <utility>

#include "base/bytes.h"

namespace bale {

struct Allocation {
  void* data = nullptr;
  size_t size = 0;
};

// From this size on, freed memory is kept for the next allocation.
constexpr size_t kSmallestPooled = size_t{128} << 10;

// At least `wanted` uninitialised bytes.
Allocation allocate(size_t wanted);
void recycle(Allocation allocation);

// Unlike std::vector, it leaves new items uninitialised.
template <class Item>
class Vector {
  static_assert(std::is_trivially_copyable_v<Item>);

 public:
  Vector() = default;
  Vector(Vector&& other) noexcept { swap(other); }
  Vector& operator=(Vector&& other) noexcept {
    swap(other);
    return *this;
  }
  ~Vector() { recycle(release()); }

  size_t size() const { return size_t(end_ - begin_); }
  bool empty() const { return end_ == begin_; }
  bool is_full() const { return end_ == limit_; }
  Item* begin() const { return begin_; }
  Item* end() const { return end_; }
  Item& operator[](size_t index) const { return begin_[index]; }
  Item& back() const { return end_[-1]; }

  [[gnu::always_inline]] void push_back(Item item) { *extend(1) = item; }
  void drop(size_t count) { end_ -= count; }

  // Adds `count` items and returns the first.
  [[gnu::always_inline]] Item* extend(size_t count) {
    if (count == 1 ? end_ == limit_ : count > size_t(limit_ - end_)) [[unlikely]]
      grow(count);
    return std::exchange(end_, end_ + count);
  }

  // The caller takes over the memory, and the vector is empty.
  Allocation release() {
    const Allocation allocation{begin_, std::exchange(allocated_size_, 0)};
    begin_ = end_ = limit_ = nullptr;
    return allocation;
  }

 private:
  void swap(Vector& other) noexcept {
    std::swap(begin_, other.begin_);
    std::swap(end_, other.end_);
    std::swap(limit_, other.limit_);
    std::swap(allocated_size_, other.allocated_size_);
  }

  [[gnu::noinline]] void grow(size_t count) {
    const size_t known = size(), used = known * sizeof(Item);
    if (count >> 58) throw std::bad_alloc();
    // A power of two suits the usual sizes of batches, and the pool.
    const size_t larger_size = std::bit_floor(used < 4096 ? 8 * used : 2 * used);
    const Allocation larger = allocate(std::max({used + count * sizeof(Item), larger_size, size_t{128}}));
    copy_bytes(static_cast<uint8_t*>(larger.data), {reinterpret_cast<const uint8_t*>(begin_), used});
    recycle(release());
    begin_ = static_cast<Item*>(larger.data);
    end_ = begin_ + known;
    const size_t capacity = larger.size / sizeof(Item);
    limit_ = begin_ + capacity;
    allocated_size_ = larger.size;
  }

  Item *begin_ = nullptr, *end_ = nullptr, *limit_ = nullptr;
  // The items may not fill it to the byte, and it is by this size that `recycle` knows how the memory was obtained.
  size_t allocated_size_ = 0;
};

}  // namespace bale
