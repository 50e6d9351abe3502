// The fields of a DocArray v1 document (DocumentProto in docarray 0.21), and the messages inside it.
//
//   NdArray       1 DenseNdArray, 3 the library's name
//   DenseNdArray  1 data, 2 packed shape, 3 NumPy's type string
//   Struct        1 repeated entry {1 key, 2 Value}
//   Value         one of 1 null, 2 double, 3 text, 4 bool, 5 Struct, 6 ListValue {1 repeated Value}
#pragma once

#include "message/format.h"

namespace bale::docarray {

// The core leaves documents with a field of the kind Other to the general code in Python.
enum class FieldKind : uint8_t { Other, Text, Blob, Array, Tags };

struct Field {
  std::string_view name;
  FieldKind kind = FieldKind::Other;
};

// By field number.
constexpr Field kFields[] = {{},
                             {"id", FieldKind::Text},
                             {"blob", FieldKind::Blob},
                             {"tensor", FieldKind::Array},
                             {"text", FieldKind::Text},
                             {"granularity"},
                             {"adjacency"},
                             {"parent_id", FieldKind::Text},
                             {"weight"},
                             {"uri", FieldKind::Text},
                             {"modality", FieldKind::Text},
                             {"mime_type", FieldKind::Text},
                             {"offset"},
                             {"location"},
                             {"chunks"},
                             {"matches"},
                             {"embedding", FieldKind::Array},
                             {"tags", FieldKind::Tags},
                             {"scores"},
                             {"evaluations"},
                             {"_metadata"}};
// A document has at most one of blob, tensor and text.
constexpr uint32_t kIdField = 1, kBlobField = 2, kTensorField = 3, kTextField = 4, kTagsField = 17;

// The field numbers of a Value.
enum ValueField : uint32_t { kNullValue = 1, kNumberValue, kTextValue, kBoolValue, kStructValue, kListValue };

// By dtype code.
constexpr std::string_view kTypeStrings[message::kPlainDtypes] = {"|b1", "|i1", "<i2", "<i4", "<i8", "|u1", "<u2",
                                                                  "<u4", "<u8", "<f2", "<f4", "<f8", "<c8", "<c16"};

}  // namespace bale::docarray
