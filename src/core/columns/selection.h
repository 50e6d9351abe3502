// Which fields the caller asked for with `fields=`.
#pragma once

#include <algorithm>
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
  }

  bool is_everything() const { return is_everything_; }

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
  bool is_everything_;
  std::vector<std::string> paths_;
};

}  // namespace bale
