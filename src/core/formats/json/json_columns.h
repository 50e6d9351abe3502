// Many JSON values as columns.
#pragma once

#include "columns/column.h"
#include "formats/json/reader.h"

namespace bale::json {

// Strings point into `texts` or `arena`, and are UTF-8. Throws NotPlain.
columns::Slot parse_columns(std::span<const Bytes> texts, Arena& arena);

}  // namespace bale::json
