#include "columns/column.h"

#include <random>

namespace bale::columns {
namespace {

uint64_t random_odd_word() {
  std::random_device device;
  return uint64_t{device()} << 32 | device() | 1;
}

const uint64_t kSalt[] = {random_odd_word(), random_odd_word()};
// Stands in the empty places of tables, and is never written to. Its key is long, so it equals no short one.
Field vacancy{{}, 0, String(as_bytes("the key of no field"))};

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

Fields::Fields(const Selection* selection, std::string prefix)
    : selection_(selection), prefix_(std::move(prefix)), table_(8, &vacancy), salt_{kSalt[0], kSalt[1]} {}

size_t Fields::place_of(const String& key) const {
  if (key.is_short()) return place_of(key.head(), key.tail());
  const Bytes bytes = key.bytes();
  uint64_t head = bytes.size();
  for (size_t at = 0; at + 8 < bytes.size(); at += 8) {
    const __uint128_t product = __uint128_t{head ^ salt_[0]} * (load<uint64_t>(&bytes[at]) ^ salt_[1]);
    head = uint64_t(product) ^ uint64_t(product >> 64);
  }
  return place_of(head, load<uint64_t>(bytes.last(8).data()));
}

Field& Fields::append(std::string_view name) {
  return *all_.emplace_back(std::make_unique<Field>(Field{name, all_.size(), String(as_bytes(name))}));
}

void Fields::enter(Field& field) {
  size_t place = place_of(field.key);
  while (table_[place] != &vacancy) place = (place + 1) & (table_.size() - 1);
  table_[place] = &field;
}

Field& Fields::find(std::string_view name) {
  for (size_t place = place_of(String(as_bytes(name))); table_[place] != &vacancy;
       place = (place + 1) & (table_.size() - 1))
    if (same_name(table_[place]->name, name)) return *table_[place];
  return insert(name);
}

Field& Fields::insert(std::string_view name) {
  // Each collision costs the slow way in every row, so small tables are kept nearly empty.
  if ((all_.size() + 1) * (all_.size() < 64 ? 16 : all_.size() < 1024 ? 8 : 2) > table_.size()) {
    table_.assign(4 * table_.size(), &vacancy);
    shift_ -= 2;
    for (const auto& known : all_) enter(*known);
  }
  Field& field = append(name);
  enter(field);
  if (selection_ && !selection_->is_everything()) field.wanted = selection_->wants(prefix_ + std::string(name));
  return field;
}

Fields& Fields::under(const Field& field, Column& dicts) const {
  if (!dicts.fields && field.wanted == Wanted::Wholly) dicts.fields = std::make_unique<Fields>();
  if (!dicts.fields) dicts.fields = std::make_unique<Fields>(selection_, prefix_ + std::string(field.name) + '/');
  return *dicts.fields;
}

}  // namespace bale::columns
