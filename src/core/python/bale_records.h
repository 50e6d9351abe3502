// Finding the records of a .bale file by number.
#pragma once

#include "python/support.h"

namespace bale::python {

// Where a row's frame is, or an empty extent if its page is None. Page `offsets[i]` begins with row `firsts[i]`.
Extent place_of(nb::handle firsts, const nb::list& offsets, int64_t row);

}  // namespace bale::python
