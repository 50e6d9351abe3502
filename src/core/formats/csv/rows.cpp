#include "formats/csv/rows.h"

#include "base/utf8.h"

namespace bale::csv {
namespace {

const uint8_t* line_end(const uint8_t* at, const uint8_t* end) {
  return find_byte(at, end, [](auto byte) { return (byte == '\n') | (byte == '\r'); });
}

size_t count_line_ends(Bytes text) {
  size_t count = 0;
  const uint8_t* const end = text.data() + text.size();
  for (const uint8_t* at = line_end(text.data(), end); at < end; at = line_end(at + 1, end))
    count += *at == '\n' || at + 1 == end || at[1] != '\n';
  return count;
}

// Most rows have no quote and as many cells as they should, which counting tells.
bool is_ordinary(Bytes line, size_t width, const Dialect& dialect) {
  const auto delimiter = uint8_t(dialect.delimiter[0]), quote = dialect.quote.value_or('\n');
  if (dialect.delimiter.size() > 1 || dialect.is_prose || dialect.skips_spaces || line.size() >> 31) return false;
  uint32_t delimiters = 0;
  uint8_t quotes = 0;
  for (const uint8_t byte : line) {
    delimiters += byte == delimiter;
    quotes |= byte == quote;
  }
  const auto is_text = [&](uint8_t byte) { return byte != delimiter && !is_space(byte); };
  return !quotes && delimiters + 1 == width && std::ranges::any_of(line, is_text);
}

State state_of(Cells& cells, size_t width, int64_t& count) {
  size_t filled = 0;
  bool has_value = false;
  for (count = 1;; ++count) {
    const Cell cell = cells.next();
    const bool has_text = !trimmed(cell.text).empty();
    has_value |= has_text || cell.is_quoted;
    filled = has_text ? size_t(count) : filled;
    if (!cells.has_more()) break;
  }
  if (cells.state() != State::Good) return cells.state();
  if (!has_value) return count == 1 ? State::Blank : State::Empty;
  return size_t(count) < width || filled > width ? State::Ragged : State::Good;
}

}  // namespace

bool Cells::is_at_delimiter() const {
  const std::string_view rest = as_text({at_, end_});
  return rest.starts_with(dialect_.delimiter) &&
         !(dialect_.is_prose && rest.substr(dialect_.delimiter.size()).starts_with(' '));
}

Cell Cells::quoted() {
  const uint8_t quote = *at_, *const start = ++at_;
  for (bool has_quotes = false;; has_quotes = true, at_ += 2) {
    at_ = find_byte(at_, end_, [quote](auto byte) { return byte == quote; });
    if (at_ == end_) {
      state_ = State::OpenQuote;
      has_more_ = false;
      return {};
    }
    if (at_ + 1 < end_ && at_[1] == quote) continue;
    const Cell cell{{start, at_}, true, has_quotes};
    const uint8_t* const after = ++at_;
    if (finish_cell() != after) state_ = State::TextAfterQuote;
    return cell;
  }
}

Bytes unquoted(const Cell& cell, const Dialect& dialect, Arena& arena) {
  if (!cell.has_quotes) return cell.text;
  uint8_t *const start = arena.extend(cell.text.size()), *to = start;
  for (size_t at = 0; at < cell.text.size(); ++at) {
    *to++ = cell.text[at];
    at += dialect.quote == cell.text[at];
  }
  return {start, to};
}

Rows find_rows(Bytes text, bool is_last, size_t width, const Dialect& dialect) {
  Rows rows;
  const uint8_t *const first = text.data(), *const end = first + text.size();
  for (const uint8_t* start = first; start < end; start = first + rows.end) {
    const uint8_t *const first_line_end = line_end(start, end), *stop = first_line_end;
    Row row{start - first, 0, int64_t(rows.lines), int64_t(width), State::Good};
    if (!is_ordinary({start, stop}, width, dialect)) {
      Cells cells({start, end}, dialect);
      row.state = state_of(cells, width, row.cells);
      stop = cells.position();
    }
    if (!is_last && (stop == end || (*stop == '\r' && stop + 1 == end))) break;
    // A stray quote would swallow the rows up to the next one.
    if (row.state == State::OpenQuote || row.state == State::TextAfterQuote) stop = first_line_end;
    else if (!is_utf8({start, stop})) row.state = State::NotUtf8;
    row.end = stop - first;
    rows.all.push_back(row);
    rows.lines += 1 + count_line_ends({first_line_end, stop});
    rows.end = size_t(row.end) + (stop < end) + (end - stop > 1 && stop[0] == '\r' && stop[1] == '\n');
  }
  return rows;
}

}  // namespace bale::csv
