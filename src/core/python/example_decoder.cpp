// Examples into Python objects: one as a dict, or many as columns.
#include "formats/tfrecord/example.h"
#include "formats/tfrecord/example_columns.h"
#include "python/blobs.h"
#include "python/columns.h"

namespace bale::python {
namespace {

using namespace tfrecord;
using message::DetachedBlobs;

int dtype_of(Kind kind) { return kind == Kind::Float ? NPY_FLOAT32 : NPY_INT64; }

nb::object feature_value(const FeatureParser& parser, const Feature& feature, const DetachedBlobs* detached = nullptr) {
  if (feature.kind == Kind::None) return nb::none();
  if (feature.kind == Kind::Bytes) {
    const nb::object list = new_list(feature.run_count);
    for (size_t index = 0; const Bytes value : parser.runs(feature)) put(list, index++, bytes_value(value, detached));
    return list;
  }
  const size_t count = parser.count(feature);
  nb::object array = new_array(dtype_of(feature.kind), {count});
  parser.decode_numbers(feature, count, array_data(array));
  return array;
}

class ExampleDecoder {
 public:
  explicit ExampleDecoder(nb::handle fields) : selection_(selection_of(fields)) {}

  nb::object record(nb::handle data, uint64_t start, uint64_t end) const {
    return decode(Buffer(data).slice({start, end}), nullptr);
  }

  nb::object detached_record(nb::handle data, uint64_t start, uint64_t end, const nb::dict& blobs) const {
    const Buffer buffer(data);
    DetachedBlobs detached;
    add_blobs(buffer, blobs, detached);
    return decode(buffer.slice({start, end}), &detached);
  }

  nb::object columns(const nb::list& blocks, nb::handle order) const {
    const Payloads payloads(blocks, order);
    ExampleColumns parsed;
    {
      const ReleaseGilFor work(payloads.total_size());
      parsed = parse_columns(payloads.all(), selection_);
    }
    attach(parsed.records, detached_blobs(blocks));
    nb::object records = column_to_python(parsed.records, payloads.all().size(), blocks, nullptr);
    records.attr("gaps_are_empty") = !parsed.has_sequences;
    return records;
  }

 private:
  nb::object decode(Bytes payload, const DetachedBlobs* detached) const try {
    Sections sections;
    sections.split(payload);
    if (!sections.is_sequence()) return features(sections, "", detached);
    nb::dict record;
    record["context"] = features(sections, "context/", detached);
    record["feature_lists"] = feature_lists(sections);
    return record;
  } catch (const Error& error) {
    throw Error(error.fault, std::string("the payload is not an Example or SequenceExample (") + error.what() +
                                 "). Pass raw=True to read the payloads as bytes");
  }

  bool wants(std::string_view prefix, std::string_view key) const {
    if (selection_.is_everything()) return true;
    return prefix.empty() ? selection_.includes(key) : selection_.includes(std::string(prefix).append(key));
  }

  nb::object features(const Sections& sections, std::string_view prefix, const DetachedBlobs* detached) const {
    FeatureParser parser;
    std::vector<std::pair<std::string_view, Feature>> entries;
    entries.reserve(32);
    for (const Bytes section : sections.features)
      parser.parse_features(section, [&](std::string_view key) {
        return wants(prefix, key) ? &entries.emplace_back(key, Feature{}).second : nullptr;
      });
    nb::object dict = new_dict(entries.size());
    for (const auto& [key, feature] : entries) put(dict, name_to_str(key), feature_value(parser, feature, detached));
    return dict;
  }

  nb::object feature_lists(const Sections& sections) const {
    FeatureParser parser;
    nb::dict dict;
    for (const FeatureList& list : find_feature_lists(sections)) {
      if (!wants("feature_lists/", list.key)) continue;
      nb::list steps;
      parser.parse_steps(list, [&](const Feature& step) { steps.append(feature_value(parser, step)); });
      put(dict, name_to_str(list.key), steps);
    }
    return dict;
  }

  Selection selection_;
};

}  // namespace

void bind_example_decoder(nb::module_& module) {
  nb::class_<ExampleDecoder>(module, "ExampleDecoder")
      .def(nb::init<nb::handle>(), "fields"_a.none())
      .def("record", &ExampleDecoder::record)
      .def("detached_record", &ExampleDecoder::detached_record)
      .def("columns", &ExampleDecoder::columns, "blocks"_a, "order"_a.none());
}

}  // namespace bale::python
