#include "formats/litdata/item_columns.h"

#include "formats/litdata/item.h"

namespace bale::litdata {
namespace {

using namespace columns;

bool is_container(const Plan& plan) {
  return plan.type.kind == Kind::Dict || plan.type.kind == Kind::Tuple || plan.type.kind == Kind::Lists;
}

size_t leaf_count(const Plan& plan) {
  size_t count = !is_container(plan);
  for (const Plan& child : plan.children) count += leaf_count(child);
  return count;
}

void add_leaf(Column& column, const Plan& plan, Bytes leaf) {
  if (plan.type == kBools) {
    column.numbers.add(bool_of(leaf));
  } else if (plan.type.kind == Kind::Numbers) {
    column.numbers.add(number_of<uint64_t>(leaf));
  } else if (plan.type.kind == Kind::Arrays) {
    column.lengths.add(length_of(leaf, plan.item_size));
    column.numbers.add_run(leaf, leaf.size());
  } else {
    column.strings.push_back(String(leaf));
    if (plan.type == kOther) column.words.push_back(plan.decoder);
  }
}

// Takes the leaves under `plan` from each item, as the rows of `slot` from `first` on.
void add_values(Slot& slot, size_t first, const Plan& plan, std::span<ItemReader> items) {
  Column& column = slot.column(plan.type);
  const size_t known = column.rows.count();
  column.rows.add(first, items.size());
  if (plan.type == kLists) {
    for (ItemReader& item : items) {
      size_t row = column.lengths.total();
      for (const Plan& child : plan.children) add_values(column.items, row++, child, {&item, 1});
      column.lengths.add(plan.children.size());
    }
  } else if (is_container(plan)) {
    if (!column.fields) column.fields = std::make_unique<Fields>();
    Fields& fields = *column.fields;
    for (size_t index = 0; index < plan.children.size(); ++index) {
      const Plan& child = plan.children[index];
      if (plan.type != kDict && fields.all().size() == index) fields.append();
      add_values((plan.type == kDict ? fields.find(child.name) : *fields.all()[index]).slot, known, child, items);
    }
  } else {
    for (ItemReader& item : items) add_leaf(column, plan, item.next());
  }
}

}  // namespace

Slot parse_columns(std::span<const Bytes> items, const Plan& plan, bool is_bare) {
  Slot records;
  if (is_bare) {
    for (size_t row = 0; row < items.size(); ++row) add_leaf(records.add(plan.type, row), plan, items[row]);
  } else {
    const size_t leaves = leaf_count(plan);
    std::vector<ItemReader> readers;
    readers.reserve(items.size());
    for (const Bytes item : items) readers.emplace_back(item, leaves);
    add_values(records, 0, plan, readers);
  }
  records.finish();
  return records;
}

}  // namespace bale::litdata
