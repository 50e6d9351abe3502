#include "base/strtod.h"

#include <cerrno>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <new>
#include <string>

#ifdef __APPLE__
#include <xlocale.h>
#endif

namespace bale {
namespace {

locale_t c_locale() {
  static const auto locale = [] {
    const auto made = newlocale(LC_ALL_MASK, "C", nullptr);
    if (!made) throw std::bad_alloc();
    return made;
  }();
  return locale;
}

// strtod also takes leading spaces, a plus sign and hexadecimal numbers.
bool starts_as_decimal(std::string_view text) {
  if (text.starts_with('-')) text.remove_prefix(1);
  return !text.empty() && text[0] > ' ' && text[0] != '+' && !text.starts_with("0x") && !text.starts_with("0X");
}

}  // namespace

std::optional<double> parse_with_strtod(std::string_view text) {
  if (!starts_as_decimal(text)) return {};
  const std::string terminated(text);
  const auto locale = c_locale();
  char* end = nullptr;
  errno = 0;
  const double value = strtod_l(terminated.c_str(), &end, locale);
  // A subnormal result also sets ERANGE, and it does fit.
  const bool is_out_of_range = errno == ERANGE && (value == 0 || std::isinf(value));
  if (is_out_of_range || end != terminated.c_str() + terminated.size()) return {};
  return value;
}

}  // namespace bale
