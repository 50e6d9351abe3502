// Which fields the caller asked for with `fields=`.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "bytes.h"

namespace bale {

class Selection {
 public:
  // No paths at all select everything.
  explicit Selection(std::optional<std::vector<std::string>> paths = {}) : paths_(std::move(paths)) {
    if (paths_) std::sort(paths_->begin(), paths_->end());
  }

  bool is_everything() const { return !paths_; }

  // Whether `path`, or a path that it lies under, was named.
  bool includes(std::string_view path) const {
    if (!paths_) return true;
    for (size_t end = path.find('/');; end = path.find('/', end + 1)) {
      if (std::binary_search(paths_->begin(), paths_->end(), path.substr(0, end))) return true;
      if (end == path.npos) return false;
    }
  }

  // Whether something that lies under `path` was named.
  bool reaches_under(const std::string& path) const {
    const auto next = std::lower_bound(paths_->begin(), paths_->end(), path + '/');
    return next != paths_->end() && next->starts_with(path + '/');
  }

  bool names(std::string_view path) const { return paths_ && std::binary_search(paths_->begin(), paths_->end(), path); }

 private:
  std::optional<std::vector<std::string>> paths_;
};

}  // namespace bale
