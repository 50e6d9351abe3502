// Which fields the caller asked for with `fields=`.
#pragma once

#include <algorithm>
#include <bitset>
#include <optional>
#include <vector>

#include "base/bytes.h"

namespace bale {

// Partly means that only something under the path was named.
enum class Wanted : uint8_t { No, Partly, Wholly };

class Selection {
 public:
  // No paths at all select everything.
  explicit Selection(std::optional<std::vector<std::string>> paths = {})
      : is_everything_(!paths), paths_(std::move(paths).value_or(std::vector<std::string>())) {
    std::sort(paths_.begin(), paths_.end());
    for (const std::string_view path : paths_) {
      steps_.set(hash_of_first_step(path));
      for (size_t slash = path.find('/'); slash != path.npos; slash = path.find('/', slash + 1))
        steps_.set(hash_of_first_step(path.substr(slash + 1)));
    }
  }

  bool is_everything() const { return is_everything_; }

  // A quick test that rules out most unwanted keys of the record, or of a dict in it that is partly wanted.
  bool may_want(std::string_view key) const { return is_everything_ || steps_[hash_of_first_step(key)]; }

  // Whether `path`, or a path that it lies under, was named.
  bool includes(std::string_view path) const {
    if (is_everything_) return true;
    for (size_t end = path.find('/');; end = path.find('/', end + 1)) {
      if (std::binary_search(paths_.begin(), paths_.end(), path.substr(0, end))) return true;
      if (end == path.npos) return false;
    }
  }

  Wanted wants(std::string_view path) const {
    if (includes(path)) return Wanted::Wholly;
    const std::string prefix = std::string(path) + '/';
    const auto next = std::lower_bound(paths_.begin(), paths_.end(), prefix);
    return next != paths_.end() && next->starts_with(prefix) ? Wanted::Partly : Wanted::No;
  }

 private:
  static constexpr unsigned kHashBits = 12;

  // A step is a part of a path between slashes. A key may itself have several.
  static size_t hash_of_first_step(std::string_view path) {
    uint64_t sum = 0;
    for (const char letter : path) {
      if (letter == '/') break;
      sum = 33 * sum + uint8_t(letter);
    }
    return sum * 0x9e3779b97f4a7c15 >> (64 - kHashBits);
  }

  bool is_everything_;
  std::vector<std::string> paths_;
  // The hashes of all steps of all paths.
  std::bitset<size_t{1} << kHashBits> steps_;
};

}  // namespace bale
