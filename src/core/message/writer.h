// MessagePack into a growing buffer, in the shortest forms.
#pragma once

#include <memory>

#include "message/format.h"

namespace bale::message {

class Writer {
 public:
  Writer() = default;
  Writer(const Writer&) = delete;

  size_t size() const { return size_; }
  Bytes since(size_t start) const { return {data_ + start, size_ - start}; }
  void truncate(size_t size) { size_ = size; }

  void raw(Bytes bytes) {
    copy_bytes(room(bytes.size()), bytes);
    size_ += bytes.size();
  }

  void byte(uint8_t value) {
    *room(1) = value;
    ++size_;
  }

  void integer(int64_t value) {
    if (value >= 0) return count(uint64_t(value));
    if (value >= -32) return byte(uint8_t(value));
    const unsigned step = (value < INT8_MIN) + (value < INT16_MIN) + (value < INT32_MIN);
    tagged(0xd0 + step, uint64_t(value), 1u << step);
  }

  void count(uint64_t value) {
    const unsigned step = (value > UINT8_MAX) + (value > UINT16_MAX) + (value > UINT32_MAX);
    const bool is_tiny = value < 0x80;
    tagged(is_tiny ? unsigned(value) : 0xcc + step, value, is_tiny ? 0 : 1u << step);
  }

  void real(double value) { tagged(0xcb, std::bit_cast<uint64_t>(value), 8); }

  void text(Bytes value) {
    value.size() < 32 ? byte(uint8_t(0xa0 | value.size())) : sized(0xd9, value.size());
    raw(value);
  }

  void binary(Bytes value) {
    sized(0xc4, value.size());
    raw(value);
  }

  void list(size_t items) { container(0x90, 0xdc, items); }
  void map(size_t items) { container(0x80, 0xde, items); }

  // An extension's length is written when it ends: in one byte if `is_short` promises under 256 bytes, else in four.
  size_t begin_extension(Extension code, bool is_short) {
    tagged(is_short ? 0xc7 : 0xc9, 0, is_short ? 1 : 4);
    byte(uint8_t(code));
    return size_;
  }

  void end_extension(size_t start, bool is_short) {
    if (is_short) data_[start - 2] = uint8_t(size_ - start);
    else store(data_ + start - 5, __builtin_bswap32(checked(size_ - start)));
  }

 private:
  static uint32_t checked(size_t size) {
    if (size > UINT32_MAX) fail(Fault::Limit, "one container cannot hold over 4 GiB of small values. Use arrays");
    return uint32_t(size);
  }

  void tagged(unsigned tag, uint64_t value, unsigned size) {
    uint8_t* const to = room(9);
    to[0] = uint8_t(tag);
    store(to + 1, __builtin_bswap64(value << ((64 - 8 * size) & 63)));
    size_ += 1 + size;
  }

  void sized(unsigned first_tag, size_t size) {
    const unsigned step = (checked(size) > UINT8_MAX) + (size > UINT16_MAX);
    tagged(first_tag + step, size, 1u << step);
  }

  void container(unsigned small_tag, unsigned tag, size_t items) {
    if (items < 16) return byte(uint8_t(small_tag | items));
    const unsigned step = checked(items) > UINT16_MAX;
    tagged(tag + step, items, 2u << step);
  }

  uint8_t* room(size_t wanted) {
    if (wanted > capacity_ - size_) grow(wanted);
    return data_ + size_;
  }

  [[gnu::noinline]] void grow(size_t wanted) {
    std::unique_ptr<uint8_t[]> larger(new uint8_t[2 * size_ + wanted]);
    copy_bytes(larger.get(), since(0));
    heap_ = std::move(larger);
    data_ = heap_.get();
    capacity_ = 2 * size_ + wanted;
  }

  uint8_t inline_[2048];
  std::unique_ptr<uint8_t[]> heap_;
  uint8_t* data_ = inline_;
  size_t size_ = 0, capacity_ = sizeof inline_;
};

}  // namespace bale::message
