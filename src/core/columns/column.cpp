#include "columns/column.h"

#include <random>

namespace bale::columns {
namespace {

uint64_t random_odd_word() {
  std::random_device device;
  return uint64_t{device()} << 32 | device() | 1;
}

const uint64_t kSalt[] = {random_odd_word(), random_odd_word()};

}  // namespace

Column& Slot::find_column(Type type) {
  std::unique_ptr<Column>* place = &first_;
  while (*place && (*place)->type != type) place = &(*place)->next;
  if (!*place) *place = std::make_unique<Column>(type);
  return **place;
}

void Slot::finish() const {
  for (Column* column = first(); column; column = column->next.get()) {
    column->numbers.finish();
    column->items.finish();
    if (column->fields)
      for (const auto& field : column->fields->all()) field->slot.finish();
  }
}

void Column::add_shape(std::span<const int64_t> shape) {
  if (shape.empty()) return;
  // Only arrays that are empty on another axis can be this long.
  if ((lengths.total() + uint64_t(shape[0])) >> 56) fail(Fault::Limit, "the arrays are too long to make a column");
  lengths.add(size_t(shape[0]));
  if (shape.size() > 1) std::copy(shape.begin(), shape.end(), words.extend(shape.size()));
}

Field Fields::vacancy_{{}, 0, String(as_bytes("the key of no field"))};

Fields::Fields(const Selection* selection, std::string prefix)
    : selection_(selection), prefix_(std::move(prefix)), places_(8, &vacancy_) {
  table_.places_ = places_.data();
  std::ranges::copy(kSalt, table_.salt_);
}

Field& Fields::append(std::string_view name) {
  return *all_.emplace_back(std::make_unique<Field>(Field{name, all_.size(), String(as_bytes(name))}));
}

void Fields::enter(Field& field) {
  const String& key = field.key;
  size_t place = key.is_short() ? table_.place_of(key.head(), key.tail()) : table_.place_of_long(key.bytes());
  while (places_[place] != &vacancy_) place = (place + 1) & (places_.size() - 1);
  places_[place] = &field;
}

Field& Fields::find(std::string_view name) {
  const Bytes bytes = as_bytes(name);
  Field* const known = table_.find(bytes, bytes.data() + bytes.size());
  return known ? *known : insert(name);
}

Field& Fields::insert(std::string_view name) {
  // Each collision costs the slow way in every row, so small tables are kept nearly empty.
  if ((all_.size() + 1) * (all_.size() < 64 ? 16 : all_.size() < 1024 ? 8 : 2) > places_.size()) {
    places_.assign(4 * places_.size(), &vacancy_);
    table_.places_ = places_.data();
    table_.shift_ -= 2;
    for (const auto& known : all_) enter(*known);
  }
  Field& field = append(name);
  enter(field);
  if (is_selective())
    field.wanted = selection_->may_want(name) ? selection_->wants(prefix_ + std::string(name)) : Wanted::No;
  return field;
}

Fields& Fields::under(const Field& field, Column& dicts) const {
  if (!dicts.fields && field.wanted == Wanted::Wholly) dicts.fields = std::make_unique<Fields>();
  if (!dicts.fields) dicts.fields = std::make_unique<Fields>(selection_, prefix_ + std::string(field.name) + '/');
  return *dicts.fields;
}

}  // namespace bale::columns
