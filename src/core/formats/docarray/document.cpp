#include "formats/docarray/document.h"

#include <optional>

#include "base/wire.h"
#include "formats/docarray/fields.h"

namespace bale::docarray {
namespace {

using Kind = Node::Kind;

// The value of the next field, if it has this number.
std::optional<Bytes> expect(WireReader& reader, uint32_t number) {
  if (reader.done()) return {};
  const WireField field = reader.next();
  return field.is(number) ? std::optional(field.value) : std::nullopt;
}

// Each method adds the nodes of one message, and returns whether it is accepted.
class Parser {
 public:
  Parser() {
    // Room for a usual document, so that it takes one allocation.
    constexpr size_t kUsualNodes = 30;
    nodes.extend(kUsualNodes);
    nodes.drop(kUsualNodes);
  }

  bool add_document(Bytes payload) {
    nodes.push_back({Kind::Dict});
    for (WireReader reader(payload); !reader.done(); ++nodes[0].word) {
      const WireField field = reader.next();
      if (field.type != WireType::Delimited || field.number >= std::size(kFields)) return false;
      // A v2 document also begins with field 1, which there holds a map entry.
      if (field.number == kIdField && as_text(field.value).starts_with('\n')) return false;
      add_bytes(Kind::Text, as_bytes(kFields[field.number].name));
      if (!add_field(kFields[field.number].kind, field.value)) return false;
    }
    return true;
  }

  Vector<Node> nodes;

 private:
  void add_bytes(Kind kind, Bytes bytes) { nodes.push_back({.kind = kind, .bytes = bytes}); }
  void add_word(Kind kind, uint64_t word) { nodes.push_back({.kind = kind, .word = word}); }

  bool add_field(FieldKind kind, Bytes value) {
    switch (kind) {
      case FieldKind::Text: add_bytes(Kind::Text, value); return true;
      case FieldKind::Blob: add_bytes(Kind::Blob, value); return true;
      case FieldKind::Array: return add_array(value);
      case FieldKind::Tags: return !value.empty() && add_struct(value, 1);
      case FieldKind::Other: break;
    }
    return false;
  }

  bool add_array(Bytes message) {
    WireReader outer(message);
    const auto dense = expect(outer, 1), library = expect(outer, 3);
    if (!dense || !library || as_text(*library) != "numpy" || !outer.done()) return false;
    WireReader reader(*dense);
    const auto data = expect(reader, 1), shape = expect(reader, 2), type = expect(reader, 3);
    if (!data || data->empty() || !shape || !type || !reader.done()) return false;
    const auto dtype = uint8_t(std::ranges::find(kTypeStrings, as_text(*type)) - kTypeStrings);
    if (dtype == message::kPlainDtypes) return false;

    const size_t array = nodes.size();
    nodes.push_back({Kind::Array, dtype, 0, *data});
    uint64_t size = message::kItemSizes[dtype];
    for (const uint8_t *at = shape->data(), *const end = at + shape->size(); at != end;) {
      const uint64_t length = read_varint(at, end);
      if (++nodes[array].word > message::kMaxRank || __builtin_mul_overflow(size, length, &size)) return false;
      add_word(Kind::Length, length);
    }
    return size == data->size();
  }

  bool add_struct(Bytes message, int depth) {
    const size_t dict = nodes.size();
    nodes.push_back({Kind::Dict});
    for (WireReader entries(message); !entries.done(); ++nodes[dict].word) {
      WireReader entry(expect(entries, 1).value_or(Bytes()));
      const auto key = expect(entry, 1), value = expect(entry, 2);
      if (!key || !value || !entry.done()) return false;
      add_bytes(Kind::Text, *key);
      if (!add_value(*value, depth)) return false;
    }
    return true;
  }

  bool add_list(Bytes message, int depth) {
    const size_t list = nodes.size();
    nodes.push_back({Kind::List});
    for (WireReader items(message); !items.done(); ++nodes[list].word)
      if (!add_value(expect(items, 1).value_or(Bytes()), depth)) return false;
    return true;
  }

  bool add_value(Bytes message, int depth) {
    WireReader reader(message);
    if (reader.done() || depth >= kMaxDepth) return false;
    const WireField field = reader.next();
    if (!reader.done()) return false;
    const Bytes value = field.value;
    if (field.is(kStructValue)) return add_struct(value, depth + 1);
    if (field.is(kListValue)) return add_list(value, depth + 1);
    if (field.is(kNullValue, WireType::Varint)) nodes.push_back({Kind::Null});
    else if (field.is(kNumberValue, WireType::Fixed64)) add_word(Kind::Number, load<uint64_t>(value.data()));
    else if (field.is(kTextValue)) add_bytes(Kind::Text, value);
    else if (field.is(kBoolValue, WireType::Varint) && value.size() == 1) add_word(Kind::Bool, value[0] != 0);
    else return false;
    return true;
  }
};

}  // namespace

Vector<Node> parse_document(Bytes payload) try {
  Parser parser;
  return parser.add_document(payload) ? std::move(parser.nodes) : Vector<Node>();
} catch (const Error&) {
  return {};
}

}  // namespace bale::docarray
