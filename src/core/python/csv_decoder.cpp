// Delimited text into rows, cells and columns.
#include "formats/csv/csv_columns.h"
#include "python/columns.h"

namespace bale::python {
namespace {

template <class Item>
nb::object table_of(std::span<const Item> items) {
  nb::object table = new_array(NPY_INT64, {items.size(), sizeof(Item) / sizeof(int64_t)});
  copy_bytes(array_data(table), {reinterpret_cast<const uint8_t*>(items.data()), items.size_bytes()});
  return table;
}

class CsvParser {
 public:
  CsvParser(const nb::bytes& delimiter, const nb::bytes& quote, bool skips_spaces, bool is_prose)
      : dialect_{std::string(as_text(bytes_of(delimiter))), {}, skips_spaces, is_prose} {
    if (!delimiter.size() || quote.size() > 1) throw nb::value_error("a delimiter is one character, a quote one byte");
    if (quote.size()) dialect_.quote = bytes_of(quote)[0];
  }

  nb::tuple rows(nb::handle data, bool is_last, size_t width) const {
    const Buffer buffer(data);
    csv::Rows rows;
    {
      const ReleaseGilFor work(buffer.bytes().size());
      rows = csv::find_rows(buffer.bytes(), is_last, width, dialect_);
    }
    return nb::make_tuple(table_of<csv::Row>(rows.all), rows.end, rows.lines);
  }

  nb::list cells(nb::handle row) const {
    const Buffer buffer(row);
    Arena arena;
    nb::list texts;
    for (csv::Cells cells(buffer.bytes(), dialect_); cells.has_more();)
      texts.append(name_to_str(as_text(csv::unquoted(cells.next(), dialect_, arena))));
    return texts;
  }

  nb::object tally(const nb::list& blocks, size_t width) const {
    const Payloads payloads(blocks, nb::none());
    std::vector<csv::Tally> tallies;
    {
      const ReleaseGilFor work(payloads.total_size());
      tallies = csv::tally(payloads.all(), width, dialect_);
    }
    return table_of<csv::Tally>(tallies);
  }

  // `plan` has each column's name, kind and whether it is read. `convert(column, text)` takes the unusual cells.
  nb::object columns(const nb::list& blocks, nb::handle order, const nb::list& plan, nb::handle convert) const {
    std::vector<csv::Plan> plans;
    for (const nb::handle entry : plan)
      plans.push_back({std::string(as_text(bytes_of(nb::cast<nb::bytes>(entry[0])))),
                       csv::Kinds(nb::cast<int64_t>(entry[1])), nb::cast<bool>(entry[2])});
    const Payloads payloads(blocks, order);
    Arena arena;
    columns::Slot records;
    {
      const ReleaseGilFor work(payloads.total_size());
      records = csv::parse_columns(payloads.all(), plans, dialect_, arena);
    }
    const auto decode_other = [&](const columns::Column& others, size_t index) {
      return call(convert, nb::int_(others.words[index]), new_text(others.strings[index].bytes()));
    };
    return text_columns_to_python(records, payloads.all().size(), blocks, std::move(arena), decode_other);
  }

 private:
  csv::Dialect dialect_;
};

}  // namespace

void bind_csv_decoder(nb::module_& module) {
  nb::class_<CsvParser>(module, "CsvParser")
      .def(nb::init<const nb::bytes&, const nb::bytes&, bool, bool>())
      .def("rows", &CsvParser::rows, "data"_a, "is_last"_a, "width"_a)
      .def("cells", &CsvParser::cells)
      .def("tally", &CsvParser::tally)
      .def("columns", &CsvParser::columns, "blocks"_a, "order"_a.none(), "plan"_a, "convert"_a);
}

}  // namespace bale::python
