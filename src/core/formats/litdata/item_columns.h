// Many LitData items as columns.
#pragma once

#include "columns/column.h"

namespace bale::litdata {

// The structure that all samples share.
struct Plan {
  columns::Type type;
  // The key of a dict's child.
  std::string name = {};
  std::vector<Plan> children = {};
  // The bytes of each number in an array.
  size_t item_size = 0;
  // For a leaf of the kind Other, the word that its values get beside their bytes.
  int64_t decoder = 0;
};

// The columns point into the items and the plan. An item that `is_bare` is one leaf, without its size.
columns::Slot parse_columns(std::span<const Bytes> items, const Plan& plan, bool is_bare);

}  // namespace bale::litdata
