// Parsing of tf.train.Example and SequenceExample, by protobuf's merging rules.
//
//   Example          1 Features
//   SequenceExample  1 Features (the context), 2 FeatureLists
//   Features         1 repeated entry {1 key, 2 Feature}
//   FeatureLists     1 repeated entry {1 key, 2 FeatureList {1 repeated Feature}}
//   Feature          one of 1 BytesList, 2 FloatList, 3 Int64List, each {1 repeated value}
//
// Parsing only locates values. They are decoded once the caller has made room for them.
#pragma once

#include <optional>
#include <vector>

#include "base/wire.h"

namespace bale::tfrecord {

template <class Visit>
void for_each_delimited(Bytes message, uint32_t number, Visit&& visit) {
  for (WireReader reader(message); !reader.done();)
    if (const WireField field = reader.next(); field.is(number)) visit(field.value);
}

// The values are the field numbers in Feature.
enum class Kind : uint8_t { None, Bytes, Float, Int64 };

// Where one feature's values are. A run is one bytes value, or any number of packed floats or varints.
struct Feature {
  Kind kind = Kind::None;
  bool is_one_number = false;
  uint32_t run_count = 0;
  // The number's bytes as stored if `is_one_number`, else the index of the first run.
  uint64_t word = 0;
};

// The parts of a payload. Protobuf merges a field that occurs several times, so each is a list.
struct Sections {
  std::vector<Bytes> features, feature_lists;

  void split(Bytes payload);
  bool is_sequence() const { return !feature_lists.empty(); }
};

struct FeatureList {
  std::string_view key;
  Bytes entry;
};

std::vector<FeatureList> find_feature_lists(const Sections& sections);

// Nearly every entry under 128 bytes reads `0a L 0a K key 12 n+4 kind n+2 0a n run`, which a few comparisons confirm.
struct ShortEntry {
  // The six bytes ahead of a run of n bytes are `header_of(kind) + n * kHeaderStep`.
  static constexpr uint64_t kHeaderStep = 0x010001000100;
  static constexpr uint64_t header_of(Kind kind) { return 0x000a02020412 | uint64_t(kind) << 19; }

  [[gnu::always_inline]] explicit ShortEntry(Bytes rest) {
    const uint8_t* const at = rest.data();
    if (rest.size() < 10 || (load<uint32_t>(at) & 0x80ff80ff) != 0x000a000a) return;
    const size_t end = size_t(at[1]) + 2, run_start = size_t(at[3]) + 10;
    if (end > rest.size() || run_start > end) return;
    const uint64_t n = end - run_start, header = load<uint64_t>(at + run_start - 8) >> 16;
    kind = Kind(header >> 19 & 3);
    if (header != header_of(kind) + n * kHeaderStep || kind == Kind::None || (kind == Kind::Float && n % 4)) return;
    size = end;
    key = as_text({at + 4, at[3]});
    run = {at + run_start, n};
  }

  // A run of 1 to 8 bytes.
  uint64_t word() const { return load<uint64_t>(run.data() + run.size() - 8) >> (64 - 8 * run.size()); }

  bool is_one_number() const {
    if (kind == Kind::Float) return run.size() == 4;
    return kind == Kind::Int64 && run.size() - 1 < 8 && is_one_varint(word(), run.size());
  }

  // 0 if the bytes begin with anything else.
  size_t size = 0;
  std::string_view key;
  Kind kind = Kind::None;
  Bytes run;
};

class FeatureParser {
 public:
  // Parses the field of a Features message that `rest` begins with, and returns what follows it. If it is an entry,
  // fills the Feature that `slot_for(key)` points to. A null pointer skips the entry.
  template <class SlotFor>
  Bytes parse_field(Bytes rest, SlotFor&& slot_for) {
    if (const size_t size = parse_short_entry(rest, slot_for)) return rest.subspan(size);
    WireReader reader(rest);
    const WireField field = reader.next();
    if (!field.is(1)) return reader.rest();
    if (const auto plain = as_plain_entry(field.value)) {
      if (Feature* slot = slot_for(plain->key)) *slot = add_run(plain->kind, plain->run);
    } else if (Feature* slot = slot_for(key_of(field.value))) {
      *slot = parse_entry(field.value);
    }
    return reader.rest();
  }

  template <class SlotFor>
  void parse_features(Bytes features, SlotFor&& slot_for) {
    bool found_entry = false;
    for (Bytes rest = features; !rest.empty();)
      rest = parse_field(rest, [&](std::string_view key) {
        found_entry = true;
        return slot_for(key);
      });
    if (!found_entry && !features.empty()) fail(Fault::Format, "it has only unknown fields");
  }

  // Forgets the runs of all features so far.
  void clear() { runs_.clear(); }

  // Calls `visit` with the Feature of each step.
  template <class Visit>
  void parse_steps(const FeatureList& list, Visit&& visit) {
    for_each_delimited(list.entry, 2, [&](Bytes steps) {
      for (Bytes rest = steps; !rest.empty();) {
        if (const auto plain = take_plain_step(rest)) {
          visit(add_run(plain->kind, plain->run));
          continue;
        }
        WireReader reader(rest);
        if (const WireField step = reader.next(); step.is(1)) {
          Feature feature;
          merge(step.value, feature);
          visit(feature);
        }
        rest = reader.rest();
      }
    });
  }

  std::span<const Bytes> runs(const Feature& feature) const {
    return feature.run_count ? std::span(runs_).subspan(feature.word, feature.run_count) : std::span<const Bytes>();
  }

  size_t count(const Feature& feature) const;

  // Writes a feature's numbers at `to` as float32 or int64. `count` is what `count(feature)` gave.
  void decode_numbers(const Feature& feature, size_t count, uint8_t* to) const;

  static std::string_view key_of(Bytes entry);

 private:
  // Returns the bytes used, or 0 if the entry is not short.
  template <class SlotFor>
  size_t parse_short_entry(Bytes rest, SlotFor& slot_for) {
    const ShortEntry entry(rest);
    if (!entry.size) return 0;
    Feature* const slot = slot_for(entry.key);
    if (slot)
      *slot = entry.is_one_number() ? Feature{entry.kind, true, 0, entry.word()} : add_run(entry.kind, entry.run);
    return entry.size;
  }

  // Like a short entry, at any length.
  struct PlainEntry {
    std::string_view key;
    Kind kind;
    Bytes run;
  };
  static std::optional<PlainEntry> as_plain_entry(Bytes entry);

  // Moves past the step that `rest` begins with, if it is one run with nothing else.
  static std::optional<PlainEntry> take_plain_step(Bytes& rest);

  Feature add_run(Kind kind, Bytes run) {
    runs_.push_back(run);
    return {kind, false, 1, runs_.size() - 1};
  }

  Feature parse_entry(Bytes entry);
  void merge(Bytes message, Feature& feature);

  std::vector<Bytes> runs_;
};

}  // namespace bale::tfrecord
