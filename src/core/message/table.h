// Many messages as columns, if all are dicts with the same keys in the same order.
//
// Such a message is a run of leaves, each a fixed prefix (map headers and keys) and then a value.
#pragma once

#include <vector>

#include "message/reader.h"
#include "selection.h"

namespace bale::message {

struct Leaf {
  // Mixed stands for values that must be decoded one by one.
  enum class Kind { Skipped, Mixed, Bool, Integer, Float, Scalar, Array, Text, Binary };

  struct Cell {
    // The text, bytes or stored numbers. For a mixed leaf, the value's part of the structure.
    Bytes bytes;
    // The width of packed numbers. For a mixed leaf, where the data ahead of it ends.
    uint64_t word;
  };

  std::vector<Bytes> path;
  Bytes prefix;
  // The first 16 bytes of the prefix, and which of them there are.
  uint64_t head[2] = {}, mask[2] = {};
  Kind kind = Kind::Mixed;
  // The extension payload of the first row's scalar or array, and what an array takes unpacked.
  Bytes model = {};
  size_t item_size = 0, item_count = 0;
  // Bools, integers and floats have words. The others have cells.
  std::vector<uint64_t> words = {};
  std::vector<Cell> cells = {};

  // Writes a column of bools, numbers or arrays.
  void fill(uint8_t* to) const;
};

// Returns no leaves if the messages make no table. The leaves point into the messages.
std::vector<Leaf> parse_table(std::span<const Bytes> messages, const Selection& selection);

}  // namespace bale::message
