// UTF-8 into str.
#include "base/utf8.h"
#include "python/columns.h"
#include "python/message.h"

namespace bale::python {
namespace {

// Python's decoder branches at each character, and so crawls through text that mixes ASCII with accents. This is for
// valid text whose characters take at most two bytes.
template <class Unit>
void decode_short_characters(Bytes utf8, Unit* to) {
  // Each byte writes to the place of its character. The last of them writes the right value.
  unsigned previous = 0;
  for (const unsigned byte : utf8) {
    const bool is_last_of_two = byte >> 6 == 2;
    *to = Unit(is_last_of_two ? (previous & 0x1f) << 6 | (byte & 0x3f) : byte);
    to += byte < 0xc0;
    previous = byte;
  }
}

}  // namespace

nb::object new_text(Bytes utf8) {
  if (utf8.size() < 2 || utf8.size() >> 31) return decode_text(utf8);
  uint8_t highest = 0;
  for (const uint8_t byte : utf8) highest = std::max(highest, byte);
  if (highest < 0x80) {
    nb::object text = own(PyUnicode_New(Py_ssize_t(utf8.size()), 0x7f));
    copy_bytes(PyUnicode_1BYTE_DATA(text.ptr()), utf8);
    return text;
  }
  if (highest >= 0xe0) return decode_text(utf8);
  uint32_t leads = 0;
  for (const uint8_t byte : utf8) leads += byte >= 0xc0;
  if (leads < utf8.size() / 48 || !is_utf8(utf8)) return decode_text(utf8);
  const bool is_latin1 = highest < 0xc4;
  nb::object text = own(PyUnicode_New(Py_ssize_t(utf8.size() - leads), is_latin1 ? 0xff : 0xffff));
  if (is_latin1) decode_short_characters(utf8, PyUnicode_1BYTE_DATA(text.ptr()));
  else decode_short_characters(utf8, PyUnicode_2BYTE_DATA(text.ptr()));
  return text;
}

}  // namespace bale::python
