// Moving quickly past the pairs of a dict that `fields=` leaves out.
//
// A message has no table of its fields, so the only way to a wanted pair is through those before it. Their sizes come
// from a table of tags, which spares a mispredicted branch for each value. In a table of numbers, even that is mostly
// unnecessary: a stretch of unwanted pairs differs from row to row only in the bits of its values, so one masked
// comparison with an earlier row confirms where it ends.
#pragma once

#include <array>

#include "columns/column.h"
#include "message/reader.h"

namespace bale::message {

// How to find the end of a token from its first three bytes.
struct alignas(8) TokenForm {
  // The form applies if the third byte, masked, is `code`. By default it never does.
  uint8_t code_mask = 0, code = 1;
  // The token's size is `size` plus its second byte, masked.
  uint8_t size = 0, length_mask = 0;
  // How many values follow that belong to it.
  uint8_t children = 0;
};

// By tag. Tokens that may claim array data have no form, and neither have those with a length of several bytes.
extern const std::array<TokenForm, 256> kTokenForms;

// Moves past the next value, which lies in a container at `depth`.
[[gnu::always_inline]] inline void skip_value(Reader& reader, DataCursor& data, int depth) {
  for (uint64_t left = 1; left; --left) {
    const Bytes rest = reader.rest();
    if (rest.size() >= 3) [[likely]] {
      const TokenForm& form = kTokenForms[rest[0]];
      const size_t size = form.size + (size_t{rest[1]} & form.length_mask);
      if ((rest[2] & form.code_mask) == form.code && size <= rest.size()) [[likely]] {
        reader.move_to(rest.data() + size);
        left += form.children;
        continue;
      }
    }
    // With a copy, the compiler can keep the caller's reader in registers.
    Reader copy = reader;
    skip(copy.next(), copy, data, depth);
    reader = copy;
  }
}

// Serves one parse. The messages that it has seen must outlive it.
class PairSkipper {
 public:
  // Moves past at most `max_pairs` pairs of a dict with these `fields`, and returns how many. It stops ahead of a key
  // that is wanted wholly or partly, or that is not text.
  uint64_t skip(columns::Fields& fields, Reader& reader, DataCursor& data, uint64_t max_pairs, int depth);

 private:
  // A stretch of unwanted pairs in an earlier message.
  struct Layout {
    Bytes bytes;
    // The bits that a stretch must share with `bytes` to have the same keys and sizes.
    std::vector<uint8_t> mask;
    uint64_t pairs = 0;
    // The array data that the stretch claimed, with its padding.
    Extent data = {};
    bool may_claim_data = false;

    // Of the stretches that did not match: the size of the last, their number, and the number at which to learn anew.
    size_t last_size = 0, misses = 0, misses_to_learn = 2;

    void learn(Bytes stretch);
    bool skip_if_same(Reader& reader, DataCursor& cursor, uint64_t max_pairs) const;
    void note_miss(Bytes stretch, uint64_t pair_count, Extent claimed);
  };

  // By `Field::layout` of the stretch's first key, less one.
  std::vector<Layout> layouts_;
};

}  // namespace bale::message
