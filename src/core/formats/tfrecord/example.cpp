// Unknown fields are skipped, as protobuf does. But most messages of other types would then pass for Examples,
// so the layouts that betray them are refused.
#include "formats/tfrecord/example.h"

#include <algorithm>

namespace bale::tfrecord {
namespace {

template <class Visit>
void for_each_delimited(Bytes message, uint32_t number, Visit&& visit) {
  for (WireReader reader(message); !reader.done();)
    if (const WireField field = reader.next(); field.is(number)) visit(field.value);
}

}  // namespace

void Sections::split(Bytes payload) {
  features.clear();
  feature_lists.clear();
  if (payload.size() > UINT32_MAX) fail(Fault::Format, "it is larger than any protobuf message");
  for (WireReader reader(payload); !reader.done();) {
    const WireField field = reader.next();
    if (field.is(1)) features.push_back(field.value);
    if (field.is(2)) feature_lists.push_back(field.value);
  }
  if (features.empty() && feature_lists.empty() && !payload.empty()) fail(Fault::Format, "it has only unknown fields");
}

std::vector<FeatureList> find_feature_lists(const Sections& sections) {
  std::vector<FeatureList> lists;
  for (const Bytes section : sections.feature_lists) {
    const size_t before = lists.size();
    for_each_delimited(section, 1, [&](Bytes entry) { lists.push_back({FeatureParser::key_of(entry), entry}); });
    if (lists.size() == before && !section.empty()) fail(Fault::Format, "it has only unknown fields");
  }
  return lists;
}

std::string_view FeatureParser::key_of(Bytes entry) {
  Bytes key;
  bool has_key = false, has_value = false;
  for (WireReader reader(entry); !reader.done();) {
    const WireField field = reader.next();
    has_value |= field.is(2);
    if (!field.is(1)) continue;
    if (has_key) fail(Fault::Format, "a key is repeated inside one map entry");
    key = field.value;
    has_key = true;
  }
  if (!has_value) {
    if (!has_key && !entry.empty()) fail(Fault::Format, "it has only unknown fields");
    if (std::any_of(key.begin(), key.end(), [](uint8_t byte) { return byte < 0x20; }))
      fail(Fault::Format, "a nested message stands where a key should");
  }
  return as_text(key);
}

std::optional<FeatureParser::PlainEntry> FeatureParser::as_plain_entry(Bytes entry) {
  if (entry.size() < 2 || entry[0] != 0x0a || entry[1] >= 0x80 || size_t(entry[1]) + 2 > entry.size()) return {};
  const uint8_t *at = entry.data() + 2 + entry[1], *const end = entry.data() + entry.size();
  // Enters a field that fills the rest of the entry, and returns its tag. Returns 0 for any other.
  const auto enter = [&]() -> uint8_t {
    if (end - at < 2 || (*at & 0x87) != 2) return 0;
    const uint8_t tag = *at++;
    const uint64_t size = read_varint(at, end);
    return size == uint64_t(end - at) ? tag : 0;
  };
  if (enter() != 0x12) return {};
  const auto kind = Kind(enter() >> 3);
  if (kind == Kind::None || kind > Kind::Int64 || enter() != 0x0a || (kind == Kind::Float && (end - at) % 4)) return {};
  return PlainEntry{as_text(entry.subspan(2, entry[1])), kind, {at, end}};
}

Feature FeatureParser::parse_entry(Bytes entry) {
  Feature feature;
  for_each_delimited(entry, 2, [&](Bytes message) { merge(message, feature); });
  return feature;
}

std::vector<Feature> FeatureParser::parse_steps(const FeatureList& list) {
  std::vector<Feature> steps;
  for_each_delimited(list.entry, 2, [&](Bytes value) {
    for_each_delimited(value, 1, [&](Bytes message) { merge(message, steps.emplace_back()); });
  });
  return steps;
}

void FeatureParser::merge(Bytes message, Feature& feature) {
  for (WireReader lists(message); !lists.done();) {
    const WireField list = lists.next();
    if (list.type != WireType::Delimited || list.number > 3) continue;
    const auto kind = Kind(list.number);
    if (kind != feature.kind) feature = {kind, false, 0, runs_.size()};
    for (WireReader values(list.value); !values.done();) {
      const WireField run = values.next();
      const bool is_unpacked =
          (kind == Kind::Int64 && run.is(1, WireType::Varint)) || (kind == Kind::Float && run.is(1, WireType::Fixed32));
      if (!run.is(1) && !is_unpacked) continue;
      if (kind == Kind::Float && run.value.size() % 4) fail(Fault::Format, "packed floats end in part of a float");
      runs_.push_back(run.value);
      ++feature.run_count;
    }
  }
}

size_t FeatureParser::count(const Feature& feature) const {
  if (feature.is_one_number) return 1;
  if (feature.kind == Kind::Bytes) return feature.run_count;
  size_t total = 0;
  for (const Bytes run : runs(feature)) total += feature.kind == Kind::Float ? run.size() / 4 : varints.count(run);
  return total;
}

void FeatureParser::decode_numbers(const Feature& feature, size_t count, uint8_t* to) const {
  if (feature.kind == Kind::Float) {
    if (feature.is_one_number) store(to, uint32_t(feature.word));
    for (const Bytes run : runs(feature)) to = copy_bytes(to, run);
    return;
  }
  if (feature.is_one_number) store(to, join_septets(feature.word));
  std::span out(reinterpret_cast<int64_t*>(to), count);
  for (const Bytes run : runs(feature)) {
    const size_t in_run = feature.run_count == 1 ? count : std::min(varints.count(run), out.size());
    varints.decode(run, out.first(in_run));
    out = out.subspan(in_run);
  }
}

}  // namespace bale::tfrecord
