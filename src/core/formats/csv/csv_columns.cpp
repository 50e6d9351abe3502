#include "formats/csv/csv_columns.h"

namespace bale::csv {
namespace {

using namespace columns;

// Python reads no longer integer from text.
constexpr ptrdiff_t kLongestInteger = 4300;
// A longer integer would be rounded in a double.
constexpr ptrdiff_t kLongestExact = 15;

bool is_missing(std::string_view text) {
  if (text.empty()) return true;
  if (text.size() > 4 || std::string_view("Nn#<\\").find(text[0]) == std::string_view::npos) return false;
  constexpr std::string_view kMarks[] = {"NA", "N/A", "n/a", "#N/A", "<NA>", "null", "Null", "NULL", "None", "\\N"};
  return std::ranges::find(kMarks, text) != std::end(kMarks);
}

std::optional<bool> truth_of(std::string_view text) {
  if (text == "true" || text == "True" || text == "TRUE") return true;
  if (text == "false" || text == "False" || text == "FALSE") return false;
  return {};
}

// For text that is not empty. Without a point, an exponent needs its sign: 12e3 is as likely to be an id.
int64_t kinds_of(Bytes text) {
  const uint8_t *const end = text.data() + text.size(), *const digits = text.data() + (text[0] == '-');
  const uint8_t* at = after_digits(digits, end);
  const ptrdiff_t length = at - digits;
  if (length > 1 && *digits == '0') return kTextOnly;
  if (at == end) {
    if (!length || length > kLongestInteger) return kTextOnly;
    return (as_text(text) == "-0" ? 0 : int64_t{kInteger}) | (length <= kLongestExact ? kReal | kCommaReal : 0);
  }
  const int64_t kinds = *at == '.' ? kReal : *at == ',' ? kCommaReal : kReal | kCommaReal;
  const bool has_point = kinds != (kReal | kCommaReal);
  if (has_point) at = after_digits(at + 1, end);
  if (at - digits == has_point) {
    const std::string_view word = as_text(text);
    if (word == "inf" || word == "-inf" || word == "nan" || word == "NaN") return kReal;
    return truth_of(word) ? kBool : kTextOnly;
  }
  if (at == end) return kinds;
  if ((*at | 32) != 'e') return kTextOnly;
  if (++at == end) return kTextOnly;
  const bool has_sign = *at == '+' || *at == '-';
  if (!has_point && (!has_sign || length > 1)) return kTextOnly;
  return at + has_sign < end && after_digits(at + has_sign, end) == end ? kinds : kTextOnly;
}

bool could_mark_thousands(std::string_view text) {
  text.remove_prefix(text.starts_with('-'));
  const size_t comma = text.find(',');
  return comma >= 1 && comma <= 3 && text.size() == comma + 4 && text[0] != '0';
}

void count(Tally& tally, Bytes text, size_t row, bool allows_commas) {
  const int64_t kinds = kinds_of(text) & (allows_commas ? kAnyKind : kAnyKind ^ kCommaReal);
  tally.kinds &= kinds;
  if (kinds == kCommaReal) ++(could_mark_thousands(as_text(text)) ? tally.unclear_commas : tally.clear_commas);
  if (kinds & (kInteger | kReal | kCommaReal)) {
    ++tally.numbers;
  } else if (after_digits(text.data(), text.data() + text.size()) != text.data() + text.size()) {
    if (!tally.others++) tally.first_other_row = int64_t(row);
  }
}

std::optional<double> real_of(Bytes text, Kinds kind) {
  if (kind == kCommaReal) {
    std::string pointed(as_text(text));
    std::ranges::replace(pointed, ',', '.');
    return number_in<double>(as_bytes(pointed));
  }
  // from_chars also takes such words as nan(x).
  return text.back() == ')' ? std::nullopt : number_in<double>(text);
}

bool add_number(Slot& slot, size_t row, Bytes text, Kinds kind) {
  const auto add = [&](Type type, auto number) {
    if (number) slot.add(type, row).numbers.add(*number);
    return bool(number);
  };
  if (kind == kInteger) return add(kIntegers, number_in<int64_t>(text));
  return kind == kBool ? add(kBools, truth_of(as_text(text))) : add(kFloats, real_of(text, kind));
}

}  // namespace

std::vector<Tally> tally(std::span<const Bytes> rows, size_t width, const Dialect& dialect) {
  std::vector<Tally> tallies(width);
  const bool allows_commas = dialect.delimiter == ";";
  for (size_t row = 0; row < rows.size(); ++row) {
    Cells cells(rows[row], dialect);
    for (size_t index = 0; index < width && cells.has_more(); ++index)
      if (const Bytes text = trimmed(cells.next().text); !is_missing(as_text(text)))
        count(tallies[index], text, row, allows_commas);
  }
  return tallies;
}

Slot parse_columns(std::span<const Bytes> rows, std::span<const Plan> plans, const Dialect& dialect, Arena& arena) {
  Slot records;
  Column& dicts = records.column(kDict);
  dicts.rows.add(0, rows.size());
  dicts.fields = std::make_unique<Fields>();
  for (const Plan& plan : plans) dicts.fields->append(plan.name);
  const auto& fields = dicts.fields->all();
  while (!plans.empty() && !plans.back().is_read) plans = plans.first(plans.size() - 1);
  for (size_t row = 0; row < rows.size(); ++row) {
    Cells cells(rows[row], dialect);
    for (size_t index = 0; index < plans.size(); ++index) {
      const Cell cell = cells.has_more() ? cells.next() : Cell();
      if (!plans[index].is_read) continue;
      Slot& slot = fields[index]->slot;
      if (plans[index].kind == kTextOnly) {
        slot.add(kText, row).strings.push_back(String(unquoted(cell, dialect, arena)));
      } else if (const Bytes text = trimmed(cell.text); is_missing(as_text(text))) {
        slot.add(kNone, row);
      } else if (!add_number(slot, row, text, plans[index].kind)) {
        Column& others = slot.add(kOther, row);
        others.strings.push_back(String(text));
        others.words.push_back(int64_t(index));
      }
    }
  }
  records.finish();
  return records;
}

}  // namespace bale::csv
