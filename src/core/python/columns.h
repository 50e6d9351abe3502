// The core's columns as the classes of bale.columns.model.
#pragma once

#include <functional>

#include "columns/column.h"
#include "python/support.h"

namespace bale::python {

// Strings, of which the long ones lie in the memory of `owner`.
struct Spans {
  Vector<columns::String> all;
  nb::object owner;
};

// Decodes the value at `index` in a column of the kind Other.
using DecodeOther = std::function<nb::object(const columns::Column&, size_t index)>;

// Takes the memory of a slot of `count` rows. `owner` holds the bytes that its strings point into.
nb::object column_to_python(const columns::Slot& slot, size_t count, nb::handle owner, const DecodeOther& decode_other);

}  // namespace bale::python
