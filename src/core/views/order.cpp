#include "views/order.h"

#include <algorithm>
#include <bit>

namespace bale::views {
namespace {

constexpr uint64_t kFirstFactor = 0xBF58476D1CE4E5B9, kSecondFactor = 0x94D049BB133111EB;

uint64_t key_of(std::initializer_list<uint64_t> numbers) {
  uint64_t key = 0;
  for (const uint64_t number : numbers) {
    key = (key ^ number) + 0x9E3779B97F4A7C15;
    key = (key ^ key >> 30) * kFirstFactor;
    key = (key ^ key >> 27) * kSecondFactor;
    key ^= key >> 31;
  }
  return key;
}

size_t run_at(std::span<const int64_t> starts, int64_t place) {
  return size_t(std::upper_bound(starts.begin(), starts.end(), place) - starts.begin()) - 1;
}

uint64_t share_of(uint64_t count, int64_t part, int64_t whole) {
  return uint64_t(__uint128_t(count) * uint64_t(part) / uint64_t(whole));
}

// A hash whose constant moves on with each use.
struct SeedHash {
  uint32_t constant, factor;

  uint32_t operator()(uint32_t word) {
    word ^= constant;
    word *= constant *= factor;
    return word ^ word >> 16;
  }
};

}  // namespace

Permutation::Permutation(uint64_t count, uint64_t key)
    : count_(count), half_(std::max((int(std::bit_width(count - 1)) + 1) / 2, 3)), keys_() {
  for (uint64_t round = 0; round < keys_.size(); ++round) keys_[round] = key_of({key, round});
}

uint64_t Permutation::operator()(uint64_t position) const {
  do {
    uint64_t left = position >> half_, right = position & ((uint64_t{1} << half_) - 1);
    for (const uint64_t key : keys_) {
      const uint64_t mixed = (right + key) * kFirstFactor;
      left ^= (mixed ^ mixed >> 29) * kSecondFactor >> (64 - half_);
      std::swap(left, right);
    }
    position = left << half_ | right;
  } while (position >= count_);
  return position;
}

void shuffle_in_windows(std::span<const int64_t> starts, std::span<const int64_t> firsts, size_t per_window,
                        uint64_t key, std::span<int64_t> places) {
  Permutation within(1, 0);
  size_t first_run = 0;
  std::span<const int64_t> window;
  for (int64_t& place : places) {
    if (window.empty() || place < window.front() || place >= window.back()) {
      const size_t number = run_at(starts, place) / per_window;
      first_run = number * per_window;
      window = starts.subspan(first_run, std::min(per_window + 1, starts.size() - first_run));
      within = Permutation(uint64_t(window.back() - window.front()), key_of({key, number, 1}));
    }
    const int64_t moved = window.front() + int64_t(within(uint64_t(place - window.front())));
    const size_t run = run_at(window, moved);
    place = firsts[first_run + run] + (moved - window[run]);
  }
}

Turn turn_at(uint64_t position, std::span<const int64_t> parts, std::span<const int64_t> wholes) {
  size_t low = 0, high = parts.size() + 1;
  while (high - low > 1) {
    const size_t cut = (low + high) / 2;
    const uint64_t earlier = share_of(position, parts[cut - 1], wholes[cut - 1]);
    const bool is_later_half = share_of(position + 1, parts[cut - 1], wholes[cut - 1]) > earlier;
    position = is_later_half ? earlier : position - earlier;
    (is_later_half ? low : high) = cut;
  }
  return {low, position};
}

std::array<uint64_t, 4> seed_words(uint64_t key, uint64_t position) {
  std::array<uint32_t, 4> pool{};
  size_t used = 0;
  for (const uint64_t number : {key, position}) {
    pool[used++] = uint32_t(number);
    if (number >> 32) pool[used++] = uint32_t(number >> 32);
  }
  SeedHash entering{0x43b0d7e5, 0x931e8875}, leaving{0x8b51f9dd, 0x58f38ded};
  for (uint32_t& word : pool) word = entering(word);
  for (size_t from = 0; from < pool.size(); ++from)
    for (size_t to = 0; to < pool.size(); ++to)
      if (from != to) {
        const uint32_t mixed = 0xca01f9dd * pool[to] - 0x4973f715 * entering(pool[from]);
        pool[to] = mixed ^ mixed >> 16;
      }
  std::array<uint64_t, 4> words{};
  for (size_t half = 0; half < 8; ++half) words[half / 2] |= uint64_t{leaving(pool[half % 4])} << (half % 2 * 32);
  return words;
}

}  // namespace bale::views
