#include "io/key_table.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "io/read.h"

namespace bale::io {
namespace {

// An entry of the log is the row, the key's size, and the key.
constexpr size_t kHeaderSize = 16, kTailSize = size_t{1} << 20;
// A slot has 16 bits of the hash above the entry's offset plus one. It is zero if it is free.
constexpr int kOffsetBits = 48;

}  // namespace

KeyTable::KeyTable(size_t capacity, size_t memory, int descriptor)
    : room_(capacity), slot_count_(capacity + capacity / 4 + 1), head_limit_(memory), descriptor_(descriptor) {
  std::fill_n(slots_.extend(slot_count_), slot_count_, 0);
  head_.extend(memory + 1);  // Its pages take no memory until they are used.
}

uint64_t KeyTable::hash(Bytes key) const {
  const uint64_t hash = std::hash<std::string_view>()(as_text(key));
  prefetch(&slots_[slot_of(hash)]);
  return hash;
}

int64_t KeyTable::first_row(Bytes key, uint64_t hash, int64_t row) {
  const uint64_t tag = hash << kOffsetBits;
  for (size_t at = slot_of(hash);; at = at + 1 == slot_count_ ? 0 : at + 1) {
    if (!slots_[at]) {
      if (!room_) throw std::length_error("there are more keys than records");
      --room_;
      slots_[at] = tag | (append(key, row) + 1);
      return row;
    }
    const uint64_t rest = slots_[at] ^ tag;
    if (rest >> kOffsetBits) continue;
    if (const uint8_t* entry = find_entry(rest - 1, key)) return load<int64_t>(entry);
  }
}

// Returns the entry at this offset if it has this key.
const uint8_t* KeyTable::find_entry(uint64_t offset, Bytes key) {
  const uint8_t* entry = nullptr;
  if (offset < head_size_) {
    entry = &head_[offset];
  } else if (const uint64_t start = offset - head_size_; start >= file_size_) {
    entry = &tail_[start - file_size_];
  } else {
    loaded_.resize(std::min<uint64_t>(kHeaderSize + key.size(), file_size_ - start));
    const ssize_t got = read_fully(descriptor_, loaded_.data(), {start, start + loaded_.size()});
    if (got != std::ssize(loaded_)) throw std::system_error(got < 0 ? int(-got) : EIO, std::generic_category());
    entry = loaded_.data();
  }
  const bool is_same =
      load<uint64_t>(entry + 8) == key.size() && as_text({entry + kHeaderSize, key.size()}) == as_text(key);
  return is_same ? entry : nullptr;
}

uint64_t KeyTable::append(Bytes key, int64_t row) {
  if (tail_.size() >= kTailSize) flush();
  const uint64_t offset = head_size_ + file_size_ + tail_.size(), size = kHeaderSize + key.size();
  uint8_t* entry = nullptr;
  if (offset == head_size_ && size <= head_limit_ - head_size_) {
    entry = &head_[std::exchange(head_size_, head_size_ + size)];
  } else {
    tail_.resize(tail_.size() + size);
    entry = &tail_[tail_.size() - size];
  }
  store(entry, row);
  store(entry + 8, uint64_t{key.size()});
  std::copy(key.begin(), key.end(), entry + kHeaderSize);
  return offset;
}

void KeyTable::flush() {
  for (Bytes rest = tail_; !rest.empty();) {
    const ssize_t written = pwrite(descriptor_, rest.data(), rest.size(), off_t(file_size_));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) throw std::system_error(errno, std::generic_category());
    file_size_ += uint64_t(written);
    rest = rest.subspan(size_t(written));
  }
  tail_.clear();
}

}  // namespace bale::io
