// A pickle as an inert graph. Nothing that it names is looked up, and nothing is hashed, called or expanded.
#pragma once

#include <vector>

#include "base/bytes.h"

namespace bale::pickle {

enum class Kind : uint8_t {
  None,
  Bool,
  Integer,
  Float,  // `word` holds the value
  BigInteger,
  IntegerText,
  FloatText,
  Text,
  EscapedText,
  Bytes,
  ByteArray,  // `bytes` does
  List,
  Tuple,
  Dict,
  Set,
  FrozenSet,  // `items` does; a dict's keys and values alternate
  Global,     // items: module, name
  Call,       // items: the slots below
};

// `kElements` and `kPairs` hold what was appended to the object and set in it. An unused slot is node 0, which is None.
enum CallSlot { kCallable, kArguments, kState, kElements, kPairs, kCallSlots };

struct Node {
  Kind kind;
  // For a call, 1 if only `__new__` is meant.
  uint64_t word = 0;
  Bytes bytes = {};
  std::vector<uint32_t> items = {};
};

struct Graph {
  std::vector<Node> nodes;
  uint32_t root;
  // How many bytes the pickle took. Others may follow it.
  size_t size;
};

// The graph points into `data`, and its size is in proportion to that of `data`.
// `now_and_then` is called during long work, and may throw to stop it.
Graph parse(Bytes data, void (*now_and_then)() = [] {});

}  // namespace bale::pickle
