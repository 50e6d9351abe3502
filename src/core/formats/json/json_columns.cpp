#include "formats/json/json_columns.h"

#include "base/utf8.h"

namespace bale::json {
namespace {

using columns::Column;
using columns::Field;
using columns::Fields;
using columns::Slot;
using columns::String;

void add_list(Column& lists, Reader& reader, int depth);
void add_dict(Column& dicts, Reader& reader, int depth);

[[gnu::always_inline]] inline void add_value(Slot& slot, size_t row, Reader& reader, int depth) {
  const auto [type, word, text] = reader.next();
  switch (type) {
    case Type::Null: slot.add(columns::kNone, row); break;
    case Type::Bool: slot.add(columns::kBools, row).numbers.add(uint8_t(word)); break;
    case Type::Integer: slot.add(columns::kIntegers, row).numbers.add(word); break;
    case Type::Float: slot.add(columns::kFloats, row).numbers.add(word); break;
    case Type::Text: slot.add(columns::kText, row).strings.push_back(String(text)); break;
    case Type::List: add_list(slot.add(columns::kLists, row), reader, depth); break;
    case Type::Dict: add_dict(slot.add(columns::kDict, row), reader, depth);
  }
}

void add_list(Column& lists, Reader& reader, int depth) {
  size_t item = lists.lengths.total();
  reader.items(depth, [&] { add_value(lists.items, item++, reader, depth + 1); });
  lists.lengths.add(item - lists.lengths.total());
}

void add_dict(Column& dicts, Reader& reader, int depth) {
  if (!dicts.fields) dicts.fields = std::make_unique<Fields>();
  const size_t row = dicts.rows.count() - 1;
  Field* last = &dicts.fields->start;
  reader.pairs(depth, [&](std::string_view key) {
    Field& field = last->next && same_name(last->next->name, key) ? *last->next : dicts.fields->find(key);
    if (field.rows_end > row) not_plain();
    field.rows_end = row + 1;
    last = last->next = &field;
    dicts.note_key(field);
    add_value(field.slot, row, reader, depth + 1);
  });
  dicts.end_keys();
}

}  // namespace

Slot parse_columns(std::span<const Bytes> texts, Arena& arena) {
  Slot records;
  for (size_t row = 0; row < texts.size(); ++row) {
    if (!is_utf8(texts[row])) not_plain();
    Reader reader(texts[row], arena);
    add_value(records, row, reader, 0);
    reader.expect_end();
  }
  records.finish();
  return records;
}

}  // namespace bale::json
