// Many Examples and SequenceExamples as columns.
#pragma once

#include "columns/column.h"

namespace bale::tfrecord {

struct ExampleColumns {
  // One column of dicts, which points into the payloads.
  columns::Slot records;
  bool has_sequences = false;
};

ExampleColumns parse_columns(std::span<const Bytes> payloads, const Selection& selection);

}  // namespace bale::tfrecord
