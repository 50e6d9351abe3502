// libFuzzer's entry into each parser of the core. FUZZ_PARSER names the one to run.
#include <cstdlib>
#include <map>
#include <numeric>

#include "base/crc32c.h"
#include "base/utf8.h"
#include "formats/arrayrecord/chunks.h"
#include "formats/balefile/frames.h"
#include "formats/csv/csv_columns.h"
#include "formats/docarray/containers.h"
#include "formats/docarray/document.h"
#include "formats/json/json_columns.h"
#include "formats/litdata/item_columns.h"
#include "formats/table/parquet_footer.h"
#include "formats/tfrecord/example_columns.h"
#include "formats/tfrecord/frames.h"
#include "formats/tfrecord/tensor.h"
#include "formats/webdataset/tar.h"
#include "image/pipeline.h"
#include "message/message_columns.h"
#include "pickle/graph.h"

using namespace bale;

namespace {

using columns::Column;
using columns::Kind;

void require(bool condition) {
  if (!condition) std::abort();
}

// The input and variants of it, so that later rows both match and differ from the first.
std::vector<std::vector<uint8_t>> rows_of(Bytes input) {
  std::vector<std::vector<uint8_t>> rows(5, {input.begin(), input.end()});
  if (input.size() > 3) {
    rows[2][input.size() * input.back() / 256] ^= input[input.size() - 2];
    rows[3][input.size() * input[input.size() - 3] / 256] ^= input[input.size() - 2] & 1;
  }
  return rows;
}

size_t size_of_numbers(Column& column) {
  size_t items = column.type.rank ? column.lengths.total() : column.rows.count();
  if (column.type.rank > 1) {
    items = 0;
    for (const int64_t* shape = column.words.begin(); shape != column.words.end(); shape += column.type.rank)
      items += std::accumulate(shape, shape + column.type.rank, size_t{1}, std::multiplies());
  }
  return items * message::kItemSizes[size_t(column.type.dtype)];
}

// The bindings trust all of this: each row is in one column at most, and each column has a value for each of its rows.
void check(const columns::Slot& slot, size_t count, bool is_full) {
  std::vector<bool> is_taken(count);
  for (Column* column = slot.first(); column; column = column->next.get()) {
    const size_t rows = column->rows.count();
    const Kind kind = column->type.kind;
    if (kind == Kind::Numbers || kind == Kind::Arrays) {
      const Vector<uint8_t> numbers = column->numbers.take();
      require(numbers.size() == size_of_numbers(*column));
      crc32c(numbers);
    }
    require(kind != Kind::Strings || column->strings.size() == rows);
    for (const columns::String& string : column->strings) is_utf8(string.bytes());
    if (column->lengths.vary()) require(column->lengths.take_offsets().size() == rows + 1);
    if (kind == Kind::Lists) check(column->items, column->lengths.total(), true);
    if (column->fields)
      for (const auto& field : column->fields->all()) check(field->slot, rows, kind == Kind::Tuple);
    int64_t last = -1;
    for (const int64_t row : column->rows.take()) {
      require(std::exchange(last, row) < row && size_t(row) < count && !is_taken[size_t(row)]);
      is_taken[size_t(row)] = true;
    }
  }
  require(!is_full || std::find(is_taken.begin(), is_taken.end(), false) == is_taken.end());
}

Selection selection_for(Bytes input) {
  return input.size() % 2 ? Selection() : Selection({{"id", "m/list", "context/id", "feature_lists"}});
}

void fuzz_example(Bytes input) {
  const auto rows = rows_of(input);
  const Selection selection = selection_for(input);
  check(tfrecord::parse_columns(std::vector<Bytes>(rows.begin(), rows.end()), selection).records, rows.size(), true);
}

void fuzz_message(Bytes input) {
  const auto rows = rows_of(input);
  const Selection selection = selection_for(input);
  check(message::parse_columns(std::vector<Bytes>(rows.begin(), rows.end()), selection, true), rows.size(), true);
  // What is skipped by the layout of an earlier row must also be valid alone.
  try {
    for (const Bytes row : {Bytes(rows[2]), Bytes(rows[3])}) message::parse_columns({&row, 1}, selection, true);
  } catch (const Error&) {
    std::abort();
  }
}

void fuzz_tensor(Bytes input) {
  const columns::String messages[] = {columns::String(input), columns::String(input)};
  crc32c(tfrecord::parse_tensors(messages, 1 << 20).numbers.take());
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
  tfrecord::is_frame(data);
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
  using namespace columns;
  const litdata::Plan arrays{{Kind::Arrays, Class::NumPy, Dtype::Int16, 1}, "a", {}, 2};
  const litdata::Plan plan{kDict, "", {arrays, {kLists, "b", {{kBools}, {kText}}}}};
  const auto rows = rows_of(input);
  check(litdata::parse_columns(std::vector<Bytes>(rows.begin(), rows.end()), plan, false), rows.size(), true);
}

void fuzz_json(Bytes input) try {
  for (const Extent item : json::find_items(input).extents) require(item.start <= item.end && item.end < input.size());
  const auto rows = rows_of(input);
  Arena arena;
  check(json::parse_columns(std::vector<Bytes>(rows.begin(), rows.end()), arena), rows.size(), true);
} catch (const json::NotPlain&) {
  return;  // Python's parser takes such text.
}

void fuzz_csv(Bytes input) {
  const csv::Dialect dialects[] = {{",", '"'}, {";", '"', true}, {"\t", {}}, {"\xc2\xa6", '\'', false, true}};
  const csv::Plan plans[] = {{"a", csv::kInteger, true}, {"b", csv::kTextOnly, true}, {"c", csv::kCommaReal, true}};
  for (const csv::Dialect& dialect : dialects) {
    const csv::Rows found = csv::find_rows(input, input.size() % 2, std::size(plans), dialect);
    std::vector<Bytes> rows;
    for (const csv::Row& row : found.all) {
      require(row.start <= row.end && size_t(row.end) <= found.end && found.end <= input.size());
      rows.push_back(input.subspan(size_t(row.start), size_t(row.end - row.start)));
    }
    csv::tally(rows, std::size(plans), dialect);
    Arena arena;
    if (!rows.empty()) check(csv::parse_columns(rows, plans, dialect, arena), rows.size(), true);
  }
}

// The input as a file, and as the data of a chunk with the right hashes, near a block's border.
void fuzz_riegeli(Bytes input) {
  if (input.size() < 3) return;
  const uint64_t start = riegeli::kBlockSize - input[0];
  std::vector<uint8_t> file(input.begin(), input.end());
  riegeli::find_header(file, start);
  riegeli::walk_chunks(file, start);
  riegeli::open_chunk(file, start, 0);
  file.clear();
  riegeli::write_chunk('r', input[1], input[2], {}, input.subspan(3), start, file);
  require(riegeli::walk_chunks(file, start).size() <= 1);
  const riegeli::Chunk chunk = riegeli::open_chunk(file, start, 0);
  require(chunk.flaw == riegeli::Flaw::kNone || chunk.flaw == riegeli::Flaw::kLayout);
  for (const Extent part : {chunk.sizes.stored, chunk.values.stored})
    require(part.start <= part.end && part.end <= file.size());
}

// The checksum of each block that has the magic is made right.
void fuzz_tar(Bytes input) {
  std::vector<uint8_t> file(input.begin(), input.end());
  for (uint8_t* block = file.data(); file.data() + file.size() - block >= 512; block += 512) {
    if (block[257] != 'u') continue;
    std::memset(block + 148, ' ', 8);
    std::snprintf(reinterpret_cast<char*>(block) + 148, 7, "%06o", std::accumulate(block, block + 512, 0u));
  }
  tar::find_header(file);
  std::vector<Extent> records;
  tar::Scanner().scan(file, records);
  for (const Extent extent : records) {
    require(extent.start < extent.end && extent.end <= file.size());
    const Bytes record = Bytes(file).subspan(extent.start, extent.end - extent.start);
    tar::for_each_field(record, [&](const tar::Member& member, Extent value) {
      require(member.dot < member.name.size() && value.start <= value.end && value.end <= record.size());
    });
  }
}

// The bindings trust the counts and shapes. Returns the index of the node after the value.
size_t check_value(std::span<const docarray::Node> nodes, size_t at, int depth) {
  using Kind = docarray::Node::Kind;
  require(at < nodes.size() && depth <= kMaxDepth + 1);
  const docarray::Node& node = nodes[at++];
  require(node.kind != Kind::Length);
  crc32c(node.bytes);
  if (node.kind == Kind::Array) {
    require(node.dtype < message::kPlainDtypes && node.word <= message::kMaxRank && node.word <= nodes.size() - at);
    size_t size = message::kItemSizes[node.dtype];
    for (const docarray::Node& length : nodes.subspan(at, node.word))
      require(length.kind == Kind::Length && length.word > 0 && !__builtin_mul_overflow(size, length.word, &size));
    require(size == node.bytes.size());
    return at + node.word;
  }
  if (node.kind != Kind::List && node.kind != Kind::Dict) return at;
  for (uint64_t left = node.word; left; --left) {
    if (node.kind == Kind::Dict) require(at < nodes.size() && nodes[at].kind == Kind::Text);
    if (node.kind == Kind::Dict) crc32c(nodes[at++].bytes);
    at = check_value(nodes, at, depth + 1);
  }
  return at;
}

void check_document(Bytes payload) {
  const Vector<docarray::Node> nodes = docarray::parse_document(payload);
  if (!nodes.empty()) require(check_value(nodes, 0, 0) == nodes.size());
}

// The input as one document, and as each kind of container.
void fuzz_docarray(Bytes input) {
  check_document(input);
  for (const auto& documents :
       {docarray::scan_stream(input, UINT64_MAX, UINT64_MAX), docarray::scan_array(input, UINT64_MAX).documents})
    for (const Extent document : documents) {
      require(document.start <= document.end && document.end <= input.size());
      check_document(input.subspan(document.start, document.size()));
    }
}

// The last bytes choose the crop and the output. Every path must give the same result.
void fuzz_jpeg(Bytes input) {
  const auto header = image::parse_jpeg_header(input);
  if (!header || header->size.height * header->size.width > 1 << 18) return;
  const Bytes choice = input.last(8);
  const unsigned orientation = choice[0] & 8 ? 1 + choice[0] % 8 : header->orientation;
  const auto [height, width] = image::upright_size(header->size, orientation);
  const size_t top = height * choice[1] / 256, left = width * choice[2] / 256;
  const image::Box crop{double(top), double(left), 1 + double((height - top - 1) * choice[3]) / 256,
                        1 + double((width - left - 1) * choice[4]) / 256};
  image::OutputFormat format;
  format.size = {1 + choice[5] % 24u, 1 + choice[6] % 40u};
  format.channels = choice[7] & 1 ? 1 : 3;
  format.channels_first = choice[7] & 2;
  format.resampling = image::Resampling(choice[7] >> 2 & 3);
  if (choice[7] & 16) format.offsets = format.scales = {1, 2, 3};
  else if (choice[7] & 32) format.table.assign(256 * format.channels, 7);
  std::vector<uint8_t> first;
  for (const image::Kernels* const kernels : image::kernel_paths()) {
    std::vector<uint8_t> pixels(format.image_size());
    image::ImagePipeline pipeline(*kernels, format);
    if (!pipeline.write_jpeg(*header, orientation, crop, choice[7] & 64, pixels.data())) return require(first.empty());
    require(first.empty() || first == pixels);
    first = pixels;
  }
}

void fuzz_parquet(Bytes input) { require(parquet::parse_footer(input).size() <= input.size()); }

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const std::map<std::string, void (*)(Bytes)> targets{
      {"example", fuzz_example}, {"message", fuzz_message}, {"tensor", fuzz_tensor},     {"frames", fuzz_frames},
      {"pickle", fuzz_pickle},   {"litdata", fuzz_litdata}, {"json", fuzz_json},         {"csv", fuzz_csv},
      {"riegeli", fuzz_riegeli}, {"tar", fuzz_tar},         {"docarray", fuzz_docarray}, {"footer", fuzz_parquet},
      {"jpeg", fuzz_jpeg}};
  static const auto fuzz = targets.at(std::getenv("FUZZ_PARSER"));
  try {
    fuzz({data, size});
  } catch (const Error&) {
    return 0;  // Refusing the input is a correct result.
  }
  return 0;
}
