// libFuzzer's entry into each parser of the core. FUZZ_PARSER names the one to run.
#include <cstdlib>
#include <map>

#include "base/crc32c.h"
#include "formats/balefile/frames.h"
#include "formats/litdata/item.h"
#include "formats/tfrecord/example_table.h"
#include "formats/tfrecord/frames.h"
#include "message/table.h"
#include "pickle/graph.h"

using namespace bale;

namespace {

// The input and a variant of it, so that later rows both match and differ from the first.
std::vector<std::vector<uint8_t>> rows_of(Bytes input) {
  std::vector<std::vector<uint8_t>> rows(3, {input.begin(), input.end()});
  if (input.size() > 1) rows[2][input.size() * input.back() / 256] ^= input[input.size() - 2];
  return rows;
}

void fuzz_example(Bytes input) {
  using namespace tfrecord;
  Sections sections;
  sections.split(input);
  FeatureParser parser;
  for (const FeatureList& list : find_feature_lists(sections))
    for (const Feature& step : parser.parse_steps(list)) {
      std::vector<int64_t> numbers(parser.count(step));
      if (step.kind > Kind::Bytes)
        parser.decode_numbers(step, numbers.size(), reinterpret_cast<uint8_t*>(numbers.data()));
    }
  const auto rows = rows_of(input);
  ExampleTable table;
  if (!table.parse(std::vector<Bytes>(rows.begin(), rows.end()), Selection())) return;
  for (const Column& column : table.columns()) {
    std::vector<uint8_t> numbers(column.total() * (column.kind == Kind::Float ? 4 : 8));
    if (column.kind > Kind::Bytes) table.decode_numbers(column, numbers.data());
  }
}

void fuzz_message(Bytes input) {
  const auto rows = rows_of(input);
  for (const message::Leaf& leaf : message::parse_table(std::vector<Bytes>(rows.begin(), rows.end()), Selection())) {
    using Kind = message::Leaf::Kind;
    if (leaf.kind == Kind::Skipped || leaf.kind == Kind::Mixed || leaf.kind == Kind::Text || leaf.kind == Kind::Binary)
      continue;
    const size_t cell = leaf.kind == Kind::Array    ? leaf.item_count * leaf.item_size
                        : leaf.kind == Kind::Scalar ? leaf.item_size
                                                    : 8;
    std::vector<uint8_t> column(rows.size() * cell);
    leaf.fill(column.data());
  }
}

// The checksums of the first frame are made right, so that the input gets past them.
void fuzz_frames(Bytes input) {
  if (input.size() < 32) return;
  std::vector<uint8_t> data(input.begin(), input.end());
  const uint64_t length = load<uint64_t>(&data[0]);
  store(&data[8], tfrecord::masked_crc(Bytes(data).first(8)));
  if (length <= data.size() - 16) store(&data[12 + length], tfrecord::masked_crc(Bytes(data).subspan(12, length)));
  std::vector<Extent> payloads;
  tfrecord::scan_frames(data, UINT64_MAX, payloads);
  tfrecord::scan_headers(data, UINT64_MAX, payloads);
  tfrecord::find_header(Bytes(data).subspan(1), UINT64_MAX);

  data.assign(input.begin(), input.end());
  const uint64_t size = load<uint64_t>(&data[8]);
  const uint32_t crc =
      crc32c(Bytes(data).subspan(32).first(std::min<uint64_t>(balefile::padded(size), data.size() - 32)));
  balefile::write_header({data[2], data[3], data[4], load<uint64_t>(&data[16]), {0, size}}, crc, 16, data.data());
  std::vector<balefile::Frame> frames;
  balefile::scan_frames(data, 16, UINT64_MAX, frames);
  balefile::find_header(Bytes(data).subspan(3), 19);
}

void fuzz_pickle(Bytes input) {
  const pickle::Graph graph = pickle::parse(input);
  for (const pickle::Node& node : graph.nodes) {
    crc32c(node.bytes);
    for (const uint32_t item : node.items)
      if (item >= graph.nodes.size()) std::abort();
  }
}

void fuzz_litdata(Bytes input) {
  if (input.empty()) return;
  litdata::ItemReader item(input.subspan(1), input[0]);
  for (size_t left = input[0]; left; --left) crc32c(item.next());
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto fuzz = std::map<std::string, void (*)(Bytes)>{
      {"example", fuzz_example},
      {"message", fuzz_message},
      {"frames", fuzz_frames},
      {"pickle", fuzz_pickle},
      {"litdata",
       fuzz_litdata}}.at(std::getenv("FUZZ_PARSER"));
  try {
    fuzz({data, size});
  } catch (const Error&) {
  }
  return 0;
}
