// The core's columns as the classes of bale.columns.model.
#pragma once

#include <functional>

#include "base/text.h"
#include "columns/column.h"
#include "python/support.h"

namespace bale::python {

// Strings, of which the long ones lie in the memory of `owner`.
struct Spans {
  Vector<columns::String> all;
  nb::object owner;
  // Set where a parser has checked it already.
  bool is_known_utf8 = false;
};

// Fails unless the bytes are UTF-8.
nb::object new_text(Bytes utf8);

// Making containers by the thousand would set off the garbage collector again and again, with nothing to find.
class NoCollection {
 public:
  NoCollection() = default;
  NoCollection(const NoCollection&) = delete;
  ~NoCollection() {
    if (was_enabled_) PyGC_Enable();
  }

 private:
  int was_enabled_ = PyGC_Disable();
};

// Where each of `count` rows lies among `total` items. Without `offsets` they share them evenly.
class RowBounds {
 public:
  RowBounds(size_t count, nb::handle offsets, size_t total) : length_(count ? total / count : 0) {
    if (offsets.is_none()) return;
    offsets_ = int64s_of(offsets);
    if (offsets_.size() != count + 1 || offsets_[0] < 0 || size_t(offsets_.back()) > total ||
        !std::ranges::is_sorted(offsets_))
      throw nb::value_error("the offsets do not fit their column");
  }

  Extent operator[](size_t row) const {
    return offsets_.empty() ? Extent{row * length_, (row + 1) * length_}
                            : Extent{uint64_t(offsets_[row]), uint64_t(offsets_[row + 1])};
  }

 private:
  size_t length_;
  std::span<const int64_t> offsets_;
};

// Decodes the value at `index` in a column of the kind Other.
using DecodeOther = std::function<nb::object(const columns::Column&, size_t index)>;

// Takes the memory of a slot of `count` rows. `owner` holds the bytes that its strings point into.
nb::object column_to_python(const columns::Slot& slot, size_t count, nb::handle owner, const DecodeOther& decode_other);

// The same for strings that are known to be UTF-8, and may also point into `arena`.
nb::object text_columns_to_python(const columns::Slot& slot, size_t count, nb::handle owner, Arena arena,
                                  const DecodeOther& decode_other);

}  // namespace bale::python
