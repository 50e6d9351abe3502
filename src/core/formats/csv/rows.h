// Rows and cells of delimited text. A row ends at an LF, a CRLF or a CR that is outside quotes.
#pragma once

#include "base/text.h"

namespace bale::csv {

struct Dialect {
  // One character, which may take several bytes.
  std::string delimiter;
  // Without one, quotes are ordinary text.
  std::optional<uint8_t> quote;
  // Whether spaces after a delimiter are dropped.
  bool skips_spaces = false;
  // Whether a delimiter with a space after it is ordinary text.
  bool is_prose = false;
};

// Blank is a line of spaces at most, and Empty a row of several such cells.
enum class State : int64_t { Good, Blank, Empty, Ragged, TextAfterQuote, OpenQuote, NotUtf8 };

struct Cell {
  // Without the quotes around it. Those within are still doubled.
  Bytes text;
  bool is_quoted = false, has_quotes = false;
};

inline bool is_space(uint8_t byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

inline Bytes trimmed(Bytes text) {
  while (!text.empty() && is_space(text.front())) text = text.subspan(1);
  while (!text.empty() && is_space(text.back())) text = text.first(text.size() - 1);
  return text;
}

// The cells of the row that a text begins with.
class Cells {
 public:
  Cells(Bytes text, const Dialect& dialect) : at_(text.data()), end_(at_ + text.size()), dialect_(dialect) {}

  bool has_more() const { return has_more_; }
  State state() const { return state_; }
  // After the last cell, the row's end.
  const uint8_t* position() const { return at_; }

  [[gnu::always_inline]] Cell next() {
    if (dialect_.skips_spaces)
      while (at_ < end_ && *at_ == ' ') ++at_;
    if (at_ < end_ && dialect_.quote == *at_) return quoted();
    const uint8_t* const start = at_;
    return {{start, finish_cell()}};
  }

 private:
  // Moves past the next delimiter, or to the row's end, and returns where the cell ends.
  [[gnu::always_inline]] const uint8_t* finish_cell() {
    const auto lead = uint8_t(dialect_.delimiter[0]);
    for (;; ++at_) {
      at_ = find_byte(at_, end_, [lead](auto byte) { return (byte == lead) | (byte == '\n') | (byte == '\r'); });
      has_more_ = at_ < end_ && *at_ == lead;
      if (!has_more_) return at_;
      if ((dialect_.delimiter.size() == 1 && !dialect_.is_prose) || is_at_delimiter())
        return std::exchange(at_, at_ + dialect_.delimiter.size());
    }
  }

  bool is_at_delimiter() const;
  Cell quoted();

  const uint8_t *at_, *end_;
  const Dialect& dialect_;
  bool has_more_ = true;
  State state_ = State::Good;
};

// The cell's text with each doubled quote made single.
Bytes unquoted(const Cell& cell, const Dialect& dialect, Arena& arena);

// Python sees an array of these as int64. `line` counts the line ends ahead of the row.
struct Row {
  int64_t start, end, line, cells;
  State state;
};

struct Rows {
  Vector<Row> all;
  // Where the rest begins, and how many line ends lie ahead of that.
  size_t end = 0, lines = 0;
};

// The whole rows in `text`. Those are Ragged that have fewer than `width` cells, or text in a later one.
// If a quote is never closed, its row ends with its line, so that the rest can be read.
Rows find_rows(Bytes text, bool is_last, size_t width, const Dialect& dialect);

}  // namespace bale::csv
