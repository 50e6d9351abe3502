// What the cells of a table hold, and the table as columns.
#pragma once

#include "columns/column.h"
#include "formats/csv/rows.h"

namespace bale::csv {

// The types that a cell may have, as bits. Every cell may be text.
enum Kinds : int64_t { kTextOnly = 0, kInteger = 1, kReal = 2, kCommaReal = 4, kBool = 8, kAnyKind = 15 };

// Of one column's cells, leaving out those that are empty or mark a missing value. Python sees int64s.
struct Tally {
  int64_t kinds = kAnyKind;
  // Digits after a zero, as in ids, count as neither.
  int64_t numbers = 0, others = 0;
  int64_t first_other_row = -1;
  // A comma is unclear if it could mark thousands.
  int64_t unclear_commas = 0, clear_commas = 0;
};

std::vector<Tally> tally(std::span<const Bytes> rows, size_t width, const Dialect& dialect);

struct Plan {
  std::string name;
  Kinds kind;
  bool is_read;
};

// A cell that is not of its column's kind becomes an Other, with its text, and its column's number in `words`.
columns::Slot parse_columns(std::span<const Bytes> rows, std::span<const Plan> plans, const Dialect& dialect,
                            Arena& arena);

}  // namespace bale::csv
