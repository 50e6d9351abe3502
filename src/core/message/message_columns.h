// Many messages as columns.
#pragma once

#include "columns/column.h"
#include "message/reader.h"

namespace bale::message {

// The columns point into the messages. Arrays that were tensors are set apart only if `keeps_tensors`.
//
// A value of the kind Other has two strings, its message and its part of the structure, and one word: where the data
// ahead of it ends. An empty part stands for the whole record, with its fields yet to be selected.
columns::Slot parse_columns(std::span<const Bytes> messages, const Selection& selection, bool keeps_tensors,
                            const DetachedBlobs& detached = {});

}  // namespace bale::message
