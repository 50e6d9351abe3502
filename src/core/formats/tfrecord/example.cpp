// Unknown fields are skipped, as protobuf does. But most messages of other types would then pass for Examples,
// so the layouts that betray them are refused.
#include "formats/tfrecord/example.h"

#include <algorithm>

namespace bale::tfrecord {
namespace {

// Enters a field that fills the rest of a message, and returns its tag. Returns 0 for any other.
[[gnu::always_inline]] inline uint8_t enter(const uint8_t*& at, const uint8_t* end) {
  if (end - at < 2 || (*at & 0x87) != 2) return 0;
  const uint8_t tag = *at++;
  const uint64_t size = read_varint(at, end);
  return size == uint64_t(end - at) ? tag : 0;
}

// Moves to the run of a Feature that has one and nothing else, and returns its kind. Returns None for any other.
[[gnu::always_inline]] inline Kind enter_feature(const uint8_t*& at, const uint8_t* end) {
  const auto kind = Kind(enter(at, end) >> 3);
  if (kind == Kind::None || kind > Kind::Int64 || enter(at, end) != 0x0a) return Kind::None;
  return kind == Kind::Float && (end - at) % 4 ? Kind::None : kind;
}

}  // namespace

void Sections::split(Bytes payload) {
  features.clear();
  feature_lists.clear();
  if (payload.size() > UINT32_MAX) fail(Fault::Format, "it is larger than any protobuf message");
  if (const uint8_t *at = payload.data(), *const end = at + payload.size(); enter(at, end) == 0x0a) {
    features.emplace_back(at, end);
    return;
  }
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
  const Kind kind = enter(at, end) == 0x12 ? enter_feature(at, end) : Kind::None;
  if (kind == Kind::None) return {};
  return PlainEntry{as_text(entry.subspan(2, entry[1])), kind, {at, end}};
}

std::optional<FeatureParser::PlainEntry> FeatureParser::take_plain_step(Bytes& rest) {
  if (rest[0] != 0x0a) return {};
  const uint8_t *at = rest.data() + 1, *const limit = rest.data() + rest.size();
  const uint64_t size = read_varint(at, limit);
  if (size > uint64_t(limit - at)) return {};
  const uint8_t* const end = at + size;
  // Each step says where the next begins, so the processor cannot look ahead by itself. Steps are mostly alike.
  if (const ptrdiff_t ahead = 4 * (end - rest.data()); ahead < limit - end) prefetch(end + ahead);
  const Kind kind = enter_feature(at, end);
  if (kind == Kind::None) return {};
  rest = {end, limit};
  return PlainEntry{{}, kind, {at, end}};
}

Feature FeatureParser::parse_entry(Bytes entry) {
  Feature feature;
  for_each_delimited(entry, 2, [&](Bytes message) { merge(message, feature); });
  return feature;
}

void FeatureParser::merge(Bytes message, Feature& feature) {
  for (WireReader lists(message); !lists.done();) {
    const WireField list = lists.next();
    if (list.type != WireType::Delimited || list.number > 3) continue;
    const auto kind = Kind(list.number);
    if (kind != feature.kind) feature = {kind, false, 0, runs_.size()};
    Bytes rest = list.value;
    // Lists of words are mostly this.
    for (;
         kind == Kind::Bytes && rest.size() > 1 && rest[0] == 0x0a && rest[1] < std::min<size_t>(0x80, rest.size() - 1);
         ++feature.run_count) {
      const size_t size = rest[1];
      runs_.emplace_back(rest.data() + 2, size);
      rest = rest.subspan(2 + size);
    }
    for (WireReader values(rest); !values.done();) {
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
