// Copies chosen rows of several Arrow record batches into one contiguous column.
#pragma once

#include <optional>
#include <vector>

#include "base/memory.h"

namespace bale::table {

// An array in Arrow's C data interface, whose layout that specification fixes.
struct ArrowArray {
  int64_t length;
  int64_t null_count;
  int64_t offset;
  int64_t n_buffers;
  int64_t n_children;
  const void** buffers;
  ArrowArray** children;
  ArrowArray* dictionary;
  void (*release)(ArrowArray*);
  void* private_data;
};

enum class Layout : uint8_t { Scalar, FixedList, List, LargeList, String, LargeString };

// A number as NumPy describes it: the kind is 'b' for a boolean, 'i', 'u', 'f' and so on, and the size is in bytes.
struct NumberType {
  char kind = 0;
  size_t size = 0;
};

// Describes one column of the batches. It must match their schema.
struct ColumnPlan {
  size_t position = 0;
  Layout layout = Layout::Scalar;
  // The type of the scalars or of the lists' items. For strings it is one byte.
  NumberType item;
  // Whether scalars become int64 or double. It applies to integers of up to four bytes and to floats of four.
  bool widens = false;
  // The length of each row of a FixedList.
  size_t list_size = 0;
  // The type of the indices if the column is a dictionary of strings. Otherwise its size is 0.
  NumberType index;
};

struct Row {
  size_t batch;
  int64_t index;
};

// `values` and `offsets` cover only the rows that are not null.
struct GatheredColumn {
  Vector<uint8_t> values;
  // Where each row starts among the items, and where the last one ends. Empty for scalars.
  Vector<int64_t> offsets;
  // One boolean for each row. Empty if no row is null.
  Vector<uint8_t> is_valid;
};

// The batches must be valid Arrow data, and the rows must exist. Returns nothing if the items of a list or the values
// of a dictionary may include nulls.
std::optional<GatheredColumn> gather_column(std::span<const ArrowArray* const> batches, std::span<const Row> rows,
                                            const ColumnPlan& plan);

}  // namespace bale::table
