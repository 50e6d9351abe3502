// Examples into Python objects: one as a dict, or many as columns.
#include "python/support.h"
#include "tfrecord/example_table.h"

namespace bale::python {
namespace {

using namespace tfrecord;

int dtype_of(Kind kind) { return kind == Kind::Float ? NPY_FLOAT32 : NPY_INT64; }

template <class MakeBytes>
nb::object bytes_list(std::span<const Bytes> values, MakeBytes&& make) {
  nb::object list = new_list(values.size());
  for (size_t index = 0; index < values.size(); ++index) put(list, index, make(values[index]));
  return list;
}

nb::object feature_value(const FeatureParser& parser, const Feature& feature) {
  if (feature.kind == Kind::None) return nb::none();
  if (feature.kind == Kind::Bytes)
    return bytes_list(parser.runs(feature), [](Bytes value) { return new_bytes(value); });
  const size_t count = parser.count(feature);
  nb::object array = new_array(dtype_of(feature.kind), {count});
  parser.decode_numbers(feature, count, array_data(array));
  return array;
}

// Makes a table's objects while holding the GIL, and fills the large ones afterwards without it.
class ColumnMaker {
 public:
  ColumnMaker(const ExampleTable& table, nb::handle make_ragged) : table_(table), make_ragged_(make_ragged) {}

  nb::object make(const Column& column, bool wants_singles) {
    const size_t rows = column.row_count;
    if (column.kind == Kind::Bytes && wants_singles && column.total() == rows && column.is_rectangular()) {
      nb::object list = new_list(rows);
      for (size_t row = 0; row < rows; ++row)
        put(list, row, copies_.new_bytes(table_.parser().runs(column.rows[row])[0]));
      return list;
    }
    if (column.kind == Kind::None || column.kind == Kind::Bytes) {
      nb::object list = new_list(rows);
      for (size_t row = 0; row < rows; ++row)
        put(list, row, column.kind == Kind::None ? nb::none() : make_bytes_row(column.rows[row]));
      return list;
    }
    const bool is_rectangular = column.is_rectangular();
    const int dtype = dtype_of(column.kind);
    nb::object values =
        is_rectangular ? new_array(dtype, {rows, column.total() / rows}) : new_array(dtype, {column.total()});
    numbers_.emplace_back(&column, array_data(values));
    unfilled_.push_back(values);
    if (is_rectangular) return values;
    nb::object offsets = new_array(NPY_INT64, {rows + 1});
    std::copy(column.offsets.begin(), column.offsets.end(), reinterpret_cast<int64_t*>(array_data(offsets)));
    return make_ragged_(values, offsets);
  }

  void fill() const {
    for (const auto& [column, to] : numbers_) table_.decode_numbers(*column, to);
    copies_.run();
  }

 private:
  nb::object make_bytes_row(const Feature& feature) {
    return bytes_list(table_.parser().runs(feature), [&](Bytes value) { return copies_.new_bytes(value); });
  }

  const ExampleTable& table_;
  nb::handle make_ragged_;
  std::vector<nb::object> unfilled_;
  std::vector<std::pair<const Column*, uint8_t*>> numbers_;
  LateCopies copies_;
};

class ExampleDecoder {
 public:
  ExampleDecoder(nb::handle fields, nb::handle singles)
      : selection_(selection_of(fields)), singles_(selection_of(singles)) {}

  nb::object record(nb::handle data, uint64_t start, uint64_t end) const try {
    const Buffer buffer(data);
    Sections sections;
    sections.split(buffer.slice({start, end}));
    if (!sections.is_sequence()) return features(sections, "");
    nb::dict record;
    record["context"] = features(sections, "context/");
    record["feature_lists"] = feature_lists(sections);
    return record;
  } catch (const Error& error) {
    throw Error(error.fault, std::string("the payload is not an Example or SequenceExample (") + error.what() +
                                 "). Pass raw=True to read the payloads as bytes");
  }

  nb::object batch(nb::list blocks, nb::handle order, nb::handle make_ragged) const {
    const Payloads payloads(blocks, order);
    ExampleTable table;
    bool is_table;
    {
      const ReleaseGilFor work(payloads.total_size());
      is_table = table.parse(payloads.all(), selection_);
    }
    if (!is_table) return nb::none();
    nb::object batch = new_dict(table.columns().size());
    ColumnMaker maker(table, make_ragged);
    for (const Column& column : table.columns())
      put(batch, name_to_str(column.key), maker.make(column, singles_.names(column.key)));
    {
      const ReleaseGilFor work(payloads.total_size());
      maker.fill();
    }
    return batch;
  }

 private:
  bool wants(std::string_view prefix, std::string_view key) const {
    if (selection_.is_everything()) return true;
    return prefix.empty() ? selection_.includes(key) : selection_.includes(std::string(prefix).append(key));
  }

  nb::object features(const Sections& sections, std::string_view prefix) const {
    FeatureParser parser;
    std::vector<std::pair<std::string_view, Feature>> entries;
    entries.reserve(32);
    for (const Bytes section : sections.features)
      parser.parse_features(section, [&](std::string_view key) {
        return wants(prefix, key) ? &entries.emplace_back(key, Feature{}).second : nullptr;
      });
    nb::object dict = new_dict(entries.size());
    for (const auto& [key, feature] : entries) put(dict, name_to_str(key), feature_value(parser, feature));
    return dict;
  }

  nb::object feature_lists(const Sections& sections) const {
    FeatureParser parser;
    nb::dict dict;
    for (const FeatureList& list : find_feature_lists(sections)) {
      if (!wants("feature_lists/", list.key)) continue;
      nb::list steps;
      for (const Feature& step : parser.parse_steps(list)) steps.append(feature_value(parser, step));
      put(dict, name_to_str(list.key), steps);
    }
    return dict;
  }

  Selection selection_, singles_;
};

}  // namespace

void bind_example_decoder(nb::module_& module) {
  nb::class_<ExampleDecoder>(module, "ExampleDecoder")
      .def(nb::init<nb::handle, nb::handle>(), "fields"_a.none(), "singles"_a)
      .def("record", &ExampleDecoder::record)
      .def("batch", &ExampleDecoder::batch, "blocks"_a, "order"_a.none(), "make_ragged"_a);
}

}  // namespace bale::python
