#include "formats/tfrecord/example_builder.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace bale::tfrecord {

bool comes_before(std::string_view left, std::string_view right) {
  const size_t shared = std::min(left.size(), right.size());
  const int comparison = left.substr(0, shared).compare(right.substr(0, shared));
  return comparison ? comparison < 0 : left.size() > right.size();
}

void ExampleBuilder::clear() {
  features_.entries.clear();
  feature_lists_.entries.clear();
  values_.clear();
  runs_.clear();
  is_sequence_ = false;
  scratch_used_ = 0;
}

void ExampleBuilder::begin_feature_lists() { is_sequence_ = true; }

void ExampleBuilder::begin_entry(std::string_view key) { current_map().entries.push_back({key, values_.size(), 0, 0}); }

void ExampleBuilder::begin_value(Kind kind) {
  values_.push_back({kind, runs_.size(), 0, 0});
  ++current_map().entries.back().value_count;
}

void ExampleBuilder::add_run(Run run) {
  runs_.push_back(run);
  ++values_.back().run_count;
  values_.back().list_size += delimited_size(run.size);
}

uint8_t* ExampleBuilder::reserve_scratch(size_t size) {
  if (scratch_capacity_ - scratch_used_ < size) {
    const size_t capacity = 2 * scratch_used_ + size;
    std::unique_ptr<uint8_t[]> larger(new uint8_t[capacity]);
    copy_bytes(larger.get(), {scratch_.get(), scratch_used_});
    scratch_ = std::move(larger);
    scratch_capacity_ = capacity;
  }
  return scratch_.get() + scratch_used_;
}

void ExampleBuilder::commit_scratch(size_t size) {
  add_run({nullptr, scratch_used_, size});
  scratch_used_ += size;
}

void ExampleBuilder::add_kindless() { begin_value(Kind::None); }

void ExampleBuilder::add_int64s(std::span<const int64_t> values) {
  begin_value(Kind::Int64);
  if (values.empty()) return;
  uint8_t* const start = reserve_scratch(varint_room(values.size()));
  commit_scratch(size_t(varints.encode(values, start) - start));
}

void ExampleBuilder::add_float(float value) {
  begin_value(Kind::Float);
  store(reserve_scratch(sizeof value), value);
  commit_scratch(sizeof value);
}

void ExampleBuilder::add_floats(Bytes packed) {
  begin_value(Kind::Float);
  if (!packed.empty()) add_run({packed.data(), 0, packed.size()});
}

void ExampleBuilder::add_bytes_list() { begin_value(Kind::Bytes); }

void ExampleBuilder::append_bytes(Bytes value) { add_run({value.data(), 0, value.size()}); }

void ExampleBuilder::sort(Map& map) {
  const auto is_same = [](const Entry& entry, const std::string& key) { return same_name(entry.key, key); };
  if (std::equal(map.entries.begin(), map.entries.end(), map.keys.begin(), map.keys.end(), is_same) &&
      map.order.size() == map.keys.size())
    return;
  const auto in_order = [&](size_t a, size_t b) { return comes_before(map.entries[a].key, map.entries[b].key); };
  map.keys.clear();
  map.order.resize(map.entries.size());
  std::iota(map.order.begin(), map.order.end(), 0);
  std::sort(map.order.begin(), map.order.end(), in_order);
  const auto repeated = std::adjacent_find(map.order.begin(), map.order.end(), std::not_fn(in_order));
  if (repeated != map.order.end()) {
    Error error(Fault::Schema, "two fields have this name once nested dicts are flattened. Rename one");
    error.field = map.entries[*repeated].key;
    throw error;
  }
  for (const Entry& entry : map.entries) map.keys.emplace_back(entry.key);
}

void ExampleBuilder::measure(Map& map, bool has_steps) const {
  size_t size = 0;
  for (Entry& entry : map.entries) {
    for (size_t at = entry.first_value; at != entry.first_value + entry.value_count; ++at)
      entry.value_size += has_steps ? delimited_size(values_[at].size()) : values_[at].size();
    size += entry.is_short() ? entry.key.size() + entry.value_size + 6 : delimited_size(entry.size());
  }
  map.size = size;
}

size_t ExampleBuilder::finish() {
  sort(features_);
  sort(feature_lists_);
  return measured_size();
}

size_t ExampleBuilder::finish_sorted() {
  Map& map = features_;
  map.keys.clear();
  map.order.resize(map.entries.size());
  std::iota(map.order.begin(), map.order.end(), 0);
  return measured_size();
}

size_t ExampleBuilder::measured_size() {
  measure(features_, false);
  measure(feature_lists_, true);
  const size_t size = delimited_size(features_.size) + (is_sequence_ ? delimited_size(feature_lists_.size) : 0);
  if (size > INT32_MAX) fail(Fault::Schema, "an Example cannot be larger than 2 GiB. Split the record");
  return size;
}

void ExampleBuilder::write(uint8_t* to) const {
  to = write_map(features_, false, begin_delimited(to, 1, features_.size));
  if (is_sequence_) write_map(feature_lists_, true, begin_delimited(to, 2, feature_lists_.size));
}

uint8_t* ExampleBuilder::write_map(const Map& map, bool has_steps, uint8_t* to) const {
  const uint8_t* const end = to + map.size;
  for (const size_t index : map.order) {
    const Entry& entry = map.entries[index];
    to = begin_delimited(to, 1, entry.size());
    to = copy_bytes(begin_delimited(to, 1, entry.key.size()), as_bytes(entry.key));
    to = begin_delimited(to, 2, entry.value_size);
    if (entry.number_kind != Kind::None) {
      const size_t size = entry.value_size - 4;
      to = begin_delimited(begin_delimited(to, uint8_t(entry.number_kind), size + 2), 1, size);
      if (end - to >= 8) store(to, entry.first_value);
      else std::memcpy(to, &entry.first_value, size);
      to += size;
      continue;
    }
    for (const Value& value : std::span(values_).subspan(entry.first_value, entry.value_count))
      to = write_value(value, has_steps ? begin_delimited(to, 1, value.size()) : to);
  }
  return to;
}

uint8_t* ExampleBuilder::write_value(const Value& value, uint8_t* to) const {
  if (value.kind == Kind::None) return to;
  to = begin_delimited(to, uint8_t(value.kind), value.list_size);
  for (const Run& run : std::span(runs_).subspan(value.first_run, value.run_count))
    to = copy_bytes(begin_delimited(to, 1, run.size),
                    {run.data ? run.data : scratch_.get() + run.scratch_offset, run.size});
  return to;
}

}  // namespace bale::tfrecord
