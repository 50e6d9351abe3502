#include "columns/column.h"

#include <random>

namespace bale::columns {
namespace {

uint64_t random_word() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

}  // namespace

Column& Slot::add_column(Type type) {
  std::unique_ptr<Column>* place = &first_;
  while (*place) place = &(*place)->next;
  *place = std::make_unique<Column>(type);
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

const Fields::Digest Fields::kSalt{random_word(), random_word()};

Fields::Fields(const Selection* selection, std::string prefix)
    : selection_(selection), prefix_(std::move(prefix)), table_(8), mask_(table_.size() - 1) {}

Fields::Digest Fields::digest_of_any(std::string_view name) {
  const Bytes bytes = as_bytes(name);
  Digest digest;
  if (bytes.size() < 4) {
    for (const uint8_t byte : bytes) digest.head = digest.head << 8 | byte;
    return digest;
  }
  for (size_t at = 0; at + 8 < bytes.size(); at += 8) digest.head = mix(digest.head, load<uint64_t>(&bytes[at]));
  digest.tail = load<uint64_t>(bytes.last(8).data());
  return digest;
}

Field& Fields::append(std::string_view name) {
  return *all_.emplace_back(std::make_unique<Field>(Field{name, all_.size()}));
}

void Fields::enter(Field& field) {
  const Digest digest = digest_of(field.name);
  size_t place = place_of(digest);
  while (table_[place].field) place = (place + 1) & mask_;
  table_[place] = {digest, &field};
}

Field& Fields::insert(std::string_view name) {
  // Each collision costs a mispredicted branch in every row, so small tables are kept nearly empty.
  if ((all_.size() + 1) * (all_.size() < 512 ? 8 : 2) > table_.size()) {
    table_.assign(4 * table_.size(), {});
    mask_ = table_.size() - 1;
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
