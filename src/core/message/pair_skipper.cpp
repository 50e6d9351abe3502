#include "message/pair_skipper.h"

namespace bale::message {
namespace {

using columns::Field;
using columns::Fields;

// Stretches are compared in steps of this size. A shorter one is skipped as quickly pair by pair.
constexpr size_t kStep = 32;
constexpr size_t kMaxLayoutSize = 64 << 10;
// Array data is aligned to this at most, so its padding depends only on the remainder of its offset.
constexpr uint64_t kMaxAlignment = 64;

constexpr std::array<TokenForm, 256> make_token_forms() {
  std::array<TokenForm, 256> forms{};
  const auto set = [&](unsigned tag, unsigned size, unsigned length_mask = 0, unsigned children = 0) {
    forms[tag] = {0, 0, uint8_t(size), uint8_t(length_mask), uint8_t(children)};
  };
  for (unsigned tag = 0; tag < 0x80; ++tag) set(tag, 1);
  for (unsigned count = 0; count < 16; ++count) {
    set(0x80 | count, 1, 0, 2 * count);
    set(0x90 | count, 1, 0, count);
  }
  for (unsigned low = 0; low < 32; ++low) {
    set(0xa0 | low, 1 + low);
    set(0xe0 | low, 1);
  }
  for (const unsigned tag : {0xc0, 0xc2, 0xc3}) set(tag, 1);
  for (const unsigned tag : {0xc4, 0xd9}) set(tag, 2, 0xff);
  set(0xca, 5);
  set(0xcb, 9);
  for (unsigned step = 0; step < 4; ++step) {
    set(0xcc + step, 1 + (1 << step));
    set(0xd0 + step, 1 + (1 << step));
  }
  forms[0xc7] = {0xff, uint8_t(Extension::Scalar), 3, 0xff};
  return forms;
}

// The field of the next key, which the reader moves past. Null if the key is not text.
[[gnu::always_inline]] inline Field* next_field(Fields& fields, Reader& reader) {
  const Token key = reader.next();
  if (key.type != Type::Text) return nullptr;
  Field* const known = fields.table().find(key.bytes, std::to_address(reader.rest().end()));
  return known ? known : &fields.find(as_text(key.bytes));
}

bool is_unwanted(const Field* field) { return field && field->wanted == Wanted::No; }

// For at least `kStep` bytes.
bool is_same_under_mask(const uint8_t* left, const uint8_t* right, Bytes mask) {
  using Words = uint64_t __attribute__((vector_size(kStep / 2)));
  const auto differences = [&](size_t at) {
    return (load<Words>(left + at) ^ load<Words>(right + at)) & load<Words>(&mask[at]);
  };
  const auto differs = [&](size_t at) {
    const Words words = differences(at) | differences(at + sizeof(Words));
    return (words[0] | words[1]) != 0;
  };
  for (size_t at = 0; at + kStep < mask.size(); at += kStep)
    if (differs(at)) return false;
  return !differs(mask.size() - kStep);
}

}  // namespace

constinit const std::array<TokenForm, 256> kTokenForms = make_token_forms();

// The mask has all bits but those of numbers, bools and bytes. Text must match, because it may be a key.
void PairSkipper::Layout::learn(Bytes stretch) {
  bytes = stretch;
  mask.assign(stretch.size(), 0xff);
  may_claim_data = false;
  for (Reader reader(stretch); !reader.done();) {
    const size_t start = stretch.size() - reader.rest().size();
    const Token token = reader.next();
    const size_t end = stretch.size() - reader.rest().size();
    const bool is_scalar = token.type == Type::Extension && token.word == uint64_t(Extension::Scalar);
    const bool is_number = token.type == Type::Integer || token.type == Type::Unsigned || token.type == Type::Float;
    size_t value_size = 0;
    if (stretch[start] < 0x80) mask[start] = 0x80;
    else if (token.type == Type::Bool) mask[start] = 0xfe;
    else if (is_number) value_size = end - start - 1;
    else if (is_scalar || token.type == Type::Binary) value_size = token.bytes.size();
    else if (token.type == Type::Extension) may_claim_data = true;
    std::fill_n(mask.data() + end - value_size, value_size, 0);
  }
}

bool PairSkipper::Layout::skip_if_same(Reader& reader, DataCursor& cursor, uint64_t max_pairs) const {
  const Bytes rest = reader.rest();
  if (pairs == 0 || pairs > max_pairs || bytes.size() > rest.size()) return false;
  if (may_claim_data && (cursor.offset - data.start) % kMaxAlignment) return false;
  if (data.size() > cursor.limit - cursor.offset || !is_same_under_mask(rest.data(), bytes.data(), mask)) return false;
  reader.move_to(rest.data() + bytes.size());
  cursor.offset += data.size();
  return true;
}

void PairSkipper::Layout::note_miss(Bytes stretch, uint64_t pair_count, Extent claimed) {
  const bool has_last_size = std::exchange(last_size, stretch.size()) == stretch.size();
  if (++misses < misses_to_learn || !has_last_size || stretch.size() < kStep || stretch.size() > kMaxLayoutSize) return;
  // Learning ever more rarely bounds its cost where rows do not repeat a layout.
  misses_to_learn = 8 * misses;
  learn(stretch);
  pairs = pair_count;
  data = claimed;
}

uint64_t PairSkipper::skip(Fields& fields, Reader& reader, DataCursor& data, uint64_t max_pairs, int depth) {
  uint64_t done = 0;
  while (done < max_pairs) {
    Reader ahead = reader;
    Field* const first = next_field(fields, ahead);
    if (!is_unwanted(first)) break;
    if (!first->layout) {
      layouts_.emplace_back();
      first->layout = layouts_.size();
    }
    Layout& layout = layouts_[first->layout - 1];
    if (layout.skip_if_same(reader, data, max_pairs - done)) {
      done += layout.pairs;
      continue;
    }

    const uint64_t data_start = data.offset;
    const uint8_t* end = nullptr;
    uint64_t pairs = 0;
    do {
      skip_value(ahead, data, depth);
      end = ahead.rest().data();
    } while (++pairs < max_pairs - done && is_unwanted(next_field(fields, ahead)));
    layout.note_miss({reader.rest().data(), end}, pairs, {data_start, data.offset});
    reader.move_to(end);
    return done + pairs;
  }
  return done;
}

}  // namespace bale::message
