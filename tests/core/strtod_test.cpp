#include "base/strtod.h"

#include <array>
#include <cmath>
#include <string>

#include "base/text.h"
#include "check.h"

namespace {

// Where from_chars takes doubles, number_in calls it.
void check_same_as_from_chars(std::string_view text) {
  const auto found = bale::parse_with_strtod(text), expected = bale::number_in<double>(bale::as_bytes(text));
  CHECK(found.has_value() == expected.has_value());
  if (!found || !expected) return;
  CHECK(std::isnan(*expected) ? std::isnan(*found)
                              : std::bit_cast<uint64_t>(*found) == std::bit_cast<uint64_t>(*expected));
}

}  // namespace

void test_strtod_parses_as_from_chars_does() {
  CHECK(bale::parse_with_strtod("-1.5e3") == -1500);
  CHECK(bale::parse_with_strtod("5e-324") == 0x1p-1074);
  CHECK(bale::parse_with_strtod(std::string_view("125", 2)) == 12);
  for (const char* text : {"1e309", "1e-400", "+1", " 1", "0x10", "1,5"}) CHECK(!bale::parse_with_strtod(text));

  constexpr auto kParts = std::to_array<std::string_view>(
      {"", "-", "+", " ", "0", "17", ".", "x", "e", "E-", "308", "324", "inf", "INITY", "nan", "9007199254740993"});
  for (const auto first : kParts)
    for (const auto second : kParts)
      for (const auto third : kParts)
        for (const auto fourth : kParts)
          check_same_as_from_chars(std::string(first).append(second).append(third).append(fourth));
}
