// Parsing the commonest DocArray v1 documents: text fields, a blob, dense NumPy arrays and tags.
//
// A document becomes a flat list of nodes, in which each container is followed by its content. Only the one way in
// which protobuf writes a value is accepted. Any other document is left to the general code in Python, which also
// explains what is wrong with a malformed one.
#pragma once

#include "base/memory.h"

namespace bale::docarray {

struct Node {
  enum class Kind : uint8_t {
    Null,
    // `word` is 0 or 1.
    Bool,
    // `word` has the bits of a double.
    Number,
    // `bytes` has not been checked to be UTF-8.
    Text,
    Blob,
    // `bytes` has exactly the array's numbers, and `word` nodes of the kind Length follow.
    Array,
    // `word` is the length of an axis.
    Length,
    // `word` values follow.
    List,
    // `word` pairs follow, each a Text and a value. A key may repeat.
    Dict
  };

  Kind kind;
  // The dtype code of an Array.
  uint8_t dtype = 0;
  uint64_t word = 0;
  Bytes bytes = {};
};

// The first node is a Dict, and they all point into `payload`. There are no nodes if the document is not accepted.
Vector<Node> parse_document(Bytes payload);

}  // namespace bale::docarray
