#include "message/table.h"

#include "bulk_copy.h"

namespace bale::message {
namespace {

using Kind = Leaf::Kind;

void choose_kind(const Token& token, Leaf& leaf) {
  if (token.type == Type::Bool) leaf.kind = Kind::Bool;
  if (token.type == Type::Integer) leaf.kind = Kind::Integer;
  if (token.type == Type::Float) leaf.kind = Kind::Float;
  if (token.type == Type::Text) leaf.kind = Kind::Text;
  if (token.type == Type::Binary) leaf.kind = Kind::Binary;
  if (token.type != Type::Extension || token.bytes.empty()) return;
  const auto code = Extension(token.word);
  const uint8_t first = token.bytes[0];
  leaf.model = token.bytes;
  if (code == Extension::Blob) leaf.kind = first ? Kind::Text : Kind::Binary;
  if (first >= kPlainDtypes) return;
  leaf.item_size = kItemSizes[first];
  if (code == Extension::Scalar && token.bytes.size() == 1 + leaf.item_size) leaf.kind = Kind::Scalar;
  if (code != Extension::Array) return;
  const ArrayHeader header(token.bytes);
  leaf.item_count = header.stored_size / (packed_width(header.flags) ? packed_width(header.flags) : leaf.item_size);
  if (!(header.flags & (kFortran | kBigEndian))) leaf.kind = Kind::Array;
}

// Finds the leaves of the first message.
struct Surveyor {
  Reader reader;
  DataCursor data;
  const Selection& selection;
  const uint8_t* prefix_start = reader.rest().data();
  std::vector<Bytes> path = {};
  std::vector<Leaf> leaves = {};

  bool add_map(uint64_t size, const std::string& parent) {
    check_depth(int(path.size()) + 1);
    for (; size; --size) {
      const Token key = reader.next();
      if (key.type != Type::Text) return false;
      const std::string name = parent + std::string(as_text(key.bytes));
      const uint8_t* const start = reader.rest().data();
      const Token token = reader.next();
      path.push_back(key.bytes);
      if (token.type == Type::Map && token.word) {
        if (!add_map(token.word, name + '/')) return false;
      } else {
        Leaf& leaf = leaves.emplace_back(Leaf{path, {prefix_start, start}});
        if (selection.includes(name)) choose_kind(token, leaf);
        else if (selection.reaches_under(name)) return false;
        else leaf.kind = Kind::Skipped;
        skip(token, reader, data, int(path.size()));
        prefix_start = reader.rest().data();
      }
      path.pop_back();
    }
    return true;
  }
};

bool is_extension(const Token& token, Extension code) {
  return token.type == Type::Extension && token.word == uint64_t(code);
}

// Returns false, having claimed nothing, if the value is not of the leaf's kind.
bool take_cell(Leaf& leaf, const Token& token, Bytes message, DataCursor& data) {
  const auto claim = [&](uint64_t size) { return message.subspan(data.claim(size).start, size); };
  const Bytes payload = token.bytes, model = leaf.model;
  if (leaf.kind == Kind::Array) {
    if (!is_extension(token, Extension::Array) || payload.size() != model.size() || payload[0] != model[0] ||
        (payload[1] ^ model[1]) & ~kPacking || !same_name(as_text(payload.subspan(2)), as_text(model.subspan(2))))
      return false;
    const size_t width = packed_width(payload[1]);
    if (width && (width >= leaf.item_size || (payload[0] != kInt32 && payload[0] != kInt64))) return false;
    leaf.cells.push_back({claim(leaf.item_count * (width ? width : leaf.item_size)), width});
  } else if (leaf.kind == Kind::Scalar) {
    if (!is_extension(token, Extension::Scalar) || payload.size() != model.size() || payload[0] != model[0])
      return false;
    leaf.cells.push_back({payload.subspan(1), 0});
  } else if (leaf.kind != Kind::Text && leaf.kind != Kind::Binary) {
    return false;
  } else if (token.type == (leaf.kind == Kind::Text ? Type::Text : Type::Binary)) {
    leaf.cells.push_back({payload, 0});
  } else {
    if (!is_extension(token, Extension::Blob) || payload.empty() || bool(payload[0]) != (leaf.kind == Kind::Text))
      return false;
    leaf.cells.push_back({claim(Reader(payload.subspan(1)).next_count()), 0});
  }
  return true;
}

// A message that is partly parsed.
struct Row {
  Bytes message;
  Reader reader{Bytes()};
  DataCursor data{};
};

// The commonest cells, a float or a small count after a short prefix, with few branches. Returns how many rows had one.
template <Kind kKind>
size_t take_numbers(const Leaf& leaf, std::span<Row> rows, uint64_t* words) {
  const size_t size = leaf.prefix.size();
  const uint64_t head[] = {leaf.head[0], leaf.head[1]}, mask[] = {leaf.mask[0], leaf.mask[1]};
  if (size > 16) return 0;
  size_t done = 0;
  for (Row& row : rows) {
    const uint8_t* const at = row.reader.rest().data();
    if (row.reader.rest().size() < 25 ||
        ((load<uint64_t>(at) & mask[0]) ^ head[0]) | ((load<uint64_t>(at + 8) & mask[1]) ^ head[1]))
      break;
    const unsigned tag = at[size];
    const uint64_t bits = __builtin_bswap64(load<uint64_t>(at + size + 1));
    if constexpr (kKind == Kind::Float) {
      if (tag != 0xcb) break;
      row.reader.take(size + 9);
      words[done++] = bits;
    } else {
      const uint64_t is_wide = -uint64_t(tag - 0xcc < 3);
      if ((tag & ~is_wide) >= 0x80) break;
      const size_t width = (size_t{1} << (tag & 3)) & is_wide;
      row.reader.take(size + 1 + width);
      words[done++] = (bits >> ((64 - 8 * width) & 63) & is_wide) | (tag & ~is_wide);
    }
  }
  return done;
}

// From best to worst.
enum class Outcome { Done, Again, NoTable };

// Takes the leaf's prefix and value from row `number`.
Outcome take_any(Leaf& leaf, Row& row, size_t number) {
  Reader& reader = row.reader;
  const size_t size = leaf.prefix.size();
  if (reader.rest().size() <= size || !same_name(as_text(reader.take(size)), as_text(leaf.prefix)))
    return Outcome::NoTable;
  const uint8_t* const start = reader.rest().data();
  const Token token = reader.next();
  if ((leaf.kind == Kind::Integer && token.type == Type::Integer) ||
      (leaf.kind == Kind::Float && token.type == Type::Float) ||
      (leaf.kind == Kind::Bool && token.type == Type::Bool)) {
    leaf.words[number] = token.word;
    return Outcome::Done;
  }
  if (take_cell(leaf, token, row.message, row.data)) return Outcome::Done;
  const bool changes_kind = leaf.kind != Kind::Mixed && leaf.kind != Kind::Skipped;
  if (changes_kind) leaf.kind = Kind::Mixed;
  const uint64_t data_offset = row.data.offset;
  skip(token, reader, row.data, int(leaf.path.size()));
  if (leaf.kind == Kind::Mixed) leaf.cells.push_back({{start, reader.rest().data()}, data_offset});
  return changes_kind ? Outcome::Again : Outcome::Done;
}

// Going leaf by leaf through several rows lets the processor work on many cells at once.
Outcome parse_strip(std::span<Row> rows, size_t first, std::vector<Leaf>& leaves) {
  Outcome outcome = Outcome::Done;
  for (Leaf& leaf : leaves) {
    size_t done = 0;
    if (leaf.kind == Kind::Float) done = take_numbers<Kind::Float>(leaf, rows, &leaf.words[first]);
    if (leaf.kind == Kind::Integer) done = take_numbers<Kind::Integer>(leaf, rows, &leaf.words[first]);
    for (; done < rows.size(); ++done)
      if ((outcome = std::max(outcome, take_any(leaf, rows[done], first + done))) == Outcome::NoTable) return outcome;
  }
  for (const Row& row : rows) {
    if (!row.reader.done()) return Outcome::NoTable;
    row.data.expect_end();
  }
  return outcome;
}

Outcome parse_rows(std::span<const Bytes> messages, std::vector<Leaf>& leaves) {
  for (Leaf& leaf : leaves) {
    const bool has_words = leaf.kind == Kind::Bool || leaf.kind == Kind::Integer || leaf.kind == Kind::Float;
    const Bytes head = leaf.prefix.first(std::min<size_t>(leaf.prefix.size(), 16));
    std::memcpy(leaf.head, head.data(), head.size());
    std::memset(leaf.mask, 0xff, head.size());
    leaf.cells.clear();
    leaf.words.resize(has_words ? messages.size() : 0);
    if (!has_words && leaf.kind != Kind::Skipped) leaf.cells.reserve(messages.size());
  }
  Outcome outcome = Outcome::Done;
  Row rows[24];
  for (size_t first = 0; first < messages.size() && outcome != Outcome::NoTable; first += std::size(rows)) {
    const size_t count = std::min(std::size(rows), messages.size() - first);
    for (size_t row = 0; row < count; ++row) {
      prefetch_ahead(messages, first + row);
      const Bytes message = messages[first + row], structure = structure_of(message);
      rows[row] = {message, Reader(structure), {kHeaderSize + structure.size(), message.size()}};
    }
    outcome = std::max(outcome, parse_strip({rows, count}, first, leaves));
  }
  return outcome;
}

}  // namespace

void Leaf::fill(uint8_t* to) const {
  if (kind == Kind::Bool) std::copy(words.begin(), words.end(), to);
  else if (!words.empty()) std::memcpy(to, words.data(), 8 * words.size());
  const BulkCopier copier(cells.size() * item_count * item_size);
  for (const Cell& cell : cells) {
    if (cell.word) unpack(cell.bytes, cell.word, item_size, to);
    to = cell.word ? to + item_count * item_size : copier.copy(to, cell.bytes);
  }
}

std::vector<Leaf> parse_table(std::span<const Bytes> messages, const Selection& selection) {
  if (messages.empty()) return {};
  const Bytes structure = structure_of(messages[0]);
  Surveyor surveyor{Reader(structure), {kHeaderSize + structure.size(), messages[0].size()}, selection};
  const Token root = surveyor.reader.next();
  if (root.type != Type::Map || !surveyor.add_map(root.word, "")) return {};
  // Room is made for every row of every leaf, so the other messages must be able to hold that many.
  for (const Bytes message : messages)
    if (message.size() < 2 * surveyor.leaves.size()) return {};
  Outcome outcome;
  do outcome = parse_rows(messages, surveyor.leaves);
  while (outcome == Outcome::Again);
  return outcome == Outcome::Done ? std::move(surveyor.leaves) : std::vector<Leaf>();
}

}  // namespace bale::message
