#include "formats/table/gather.h"

namespace bale::table {
namespace {

using Arrays = std::vector<const ArrowArray*>;
using Rows = std::span<const Row>;

const uint8_t* buffer(const ArrowArray& array, int index) { return static_cast<const uint8_t*>(array.buffers[index]); }

uint8_t bit_at(const uint8_t* bits, int64_t index) { return bits[index >> 3] >> (index & 7) & 1; }

template <class Number>
Number number_at(const ArrowArray& array, int64_t index) {
  return load<Number>(buffer(array, 1) + (array.offset + index) * int64_t{sizeof(Number)});
}

bool may_have_nulls(const ArrowArray* array) { return array->null_count != 0 && array->buffers[0] != nullptr; }

// Returns the rows that are not null, and fills `is_valid` if there are others.
std::vector<Row> drop_nulls(const Arrays& arrays, Rows rows, Vector<uint8_t>& is_valid) {
  std::vector<Row> kept;
  kept.reserve(rows.size());
  uint8_t* flag = is_valid.extend(rows.size());
  for (const Row row : rows) {
    const ArrowArray* const array = arrays[row.batch];
    *flag = may_have_nulls(array) ? bit_at(buffer(*array, 0), array->offset + row.index) : 1;
    if (*flag++ != 0) kept.push_back(row);
  }
  if (kept.size() == rows.size()) is_valid.drop(rows.size());
  return kept;
}

template <class Stored, class Result = Stored>
void gather_numbers(const Arrays& arrays, Rows rows, Vector<uint8_t>& values) {
  std::vector<const uint8_t*> starts;
  starts.reserve(arrays.size());
  for (const ArrowArray* array : arrays) starts.push_back(buffer(*array, 1) + array->offset * int64_t{sizeof(Stored)});
  const uint8_t* const* const start_of = starts.data();
  uint8_t* const to = values.extend(rows.size() * sizeof(Result));
  const auto address = [&](size_t at) { return start_of[rows[at].batch] + rows[at].index * int64_t{sizeof(Stored)}; };
  // Nearly every shuffled row is a cache miss. The second-level cache can wait for more of those at once.
  constexpr size_t kPrefetchDistance = 64;
  for (size_t at = 0; at < rows.size(); ++at) {
    if (at + kPrefetchDistance < rows.size()) __builtin_prefetch(address(at + kPrefetchDistance), 0, 2);
    store(to + at * sizeof(Result), Result(load<Stored>(address(at))));
  }
}

template <class Unsigned>
void gather_small_scalars(const Arrays& arrays, Rows rows, const ColumnPlan& plan, Vector<uint8_t>& values) {
  if (!plan.widens) {
    gather_numbers<Unsigned>(arrays, rows, values);
  } else if (plan.item.kind == 'u') {
    gather_numbers<Unsigned, int64_t>(arrays, rows, values);
  } else {
    gather_numbers<std::make_signed_t<Unsigned>, int64_t>(arrays, rows, values);
  }
}

void gather_scalars(const Arrays& arrays, Rows rows, const ColumnPlan& plan, Vector<uint8_t>& values) {
  if (plan.item.kind == 'b') {
    uint8_t* to = values.extend(rows.size());
    for (const Row row : rows) *to++ = bit_at(buffer(*arrays[row.batch], 1), arrays[row.batch]->offset + row.index);
  } else if (plan.item.size == 8) {
    gather_numbers<uint64_t>(arrays, rows, values);
  } else if (plan.item.kind == 'f' && plan.widens) {
    gather_numbers<float, double>(arrays, rows, values);
  } else if (plan.item.size == 4) {
    gather_small_scalars<uint32_t>(arrays, rows, plan, values);
  } else if (plan.item.size == 2) {
    gather_small_scalars<uint16_t>(arrays, rows, plan, values);
  } else {
    gather_small_scalars<uint8_t>(arrays, rows, plan, values);
  }
}

// Returns the rows of the dictionaries that `rows` refer to. A negative index comes out too large and fails.
std::vector<Row> look_up(const Arrays& arrays, Rows rows, NumberType index_type) {
  Vector<uint8_t> indices;
  ColumnPlan plan;
  plan.item = index_type;
  plan.widens = true;
  gather_scalars(arrays, rows, plan, indices);
  std::vector<Row> entries(rows.begin(), rows.end());
  for (size_t at = 0; at < entries.size(); ++at) {
    Row& entry = entries[at];
    entry.index = load<int64_t>(&indices[at * sizeof(int64_t)]);
    if (uint64_t(entry.index) >= uint64_t(arrays[entry.batch]->dictionary->length))
      fail(Fault::Corrupt, "an index lies outside its dictionary");
  }
  return entries;
}

// Returns the position of a row's first item among the items of its array.
int64_t first_item(const ArrowArray& array, int64_t index, const ColumnPlan& plan) {
  if (plan.layout == Layout::FixedList) return (array.offset + index) * int64_t(plan.list_size);
  if (plan.layout == Layout::List || plan.layout == Layout::String) return number_at<int32_t>(array, index);
  return number_at<int64_t>(array, index);
}

bool is_string(Layout layout) { return layout == Layout::String || layout == Layout::LargeString; }

// Gathers strings or lists of numbers.
void gather_sequences(const Arrays& arrays, Rows rows, const ColumnPlan& plan, GatheredColumn& column) {
  std::vector<Bytes> sequences;
  sequences.reserve(rows.size());
  int64_t* const offsets = column.offsets.extend(rows.size() + 1);
  offsets[0] = 0;
  for (size_t at = 0; at < rows.size(); ++at) {
    const ArrowArray& array = *arrays[rows[at].batch];
    const int64_t first = first_item(array, rows[at].index, plan);
    const int64_t length = first_item(array, rows[at].index + 1, plan) - first;
    offsets[at + 1] = offsets[at] + length;
    if (length == 0) continue;
    const uint8_t* const items = is_string(plan.layout)
                                     ? buffer(array, 2)
                                     : buffer(*array.children[0], 1) + array.children[0]->offset * plan.item.size;
    sequences.emplace_back(items + first * plan.item.size, length * plan.item.size);
  }
  uint8_t* to = column.values.extend(offsets[rows.size()] * plan.item.size);
  for (size_t at = 0; at < sequences.size(); ++at) {
    if (at + 8 < sequences.size()) prefetch(sequences[at + 8].data());
    to = copy_bytes(to, sequences[at]);
  }
}

}  // namespace

std::optional<GatheredColumn> gather_column(std::span<const ArrowArray* const> batches, Rows rows,
                                            const ColumnPlan& plan) {
  Arrays arrays;
  arrays.reserve(batches.size());
  for (const ArrowArray* batch : batches) {
    const ArrowArray* const array = batch->children[plan.position];
    const ArrowArray* const inner = array->n_children != 0 ? array->children[0] : array->dictionary;
    if (inner != nullptr && may_have_nulls(inner)) return std::nullopt;
    arrays.push_back(array);
  }
  GatheredColumn column;
  std::vector<Row> chosen;
  if (std::ranges::any_of(arrays, may_have_nulls)) {
    chosen = drop_nulls(arrays, rows, column.is_valid);
    rows = chosen;
  }
  if (plan.index.size != 0) {
    chosen = look_up(arrays, rows, plan.index);
    rows = chosen;
    for (const ArrowArray*& array : arrays) array = array->dictionary;
  }
  if (plan.layout == Layout::Scalar) {
    gather_scalars(arrays, rows, plan, column.values);
  } else {
    gather_sequences(arrays, rows, plan, column);
  }
  return column;
}

}  // namespace bale::table
