// Parses doubles where the C++ library cannot. Apple's has std::from_chars for doubles only from macOS 26 on.
#pragma once

#include <optional>
#include <string_view>

namespace bale {

// Accepts what std::from_chars accepts, in any locale. Nothing unless all of `text` is a number that fits.
std::optional<double> parse_with_strtod(std::string_view text);

}  // namespace bale
