// Every vector path that this processor can run must agree with a plain statement of the algorithm.
#include <numeric>
#include <optional>
#include <random>

#include "base/crc32c.h"
#include "base/highway_hash.h"
#include "base/varint.h"
#include "check.h"

using namespace bale;

namespace {

std::mt19937_64 random_bits(1);

uint32_t crc_bit_by_bit(uint32_t state, Bytes data) {
  for (const uint8_t byte : data) {
    state ^= byte;
    for (int bit = 0; bit < 8; ++bit) state = state >> 1 ^ (state & 1 ? 0x82f63b78 : 0);
  }
  return state;
}

void test_crc(const CrcPath& path) {
  for (size_t round = 0; round < 2400; ++round) {
    const size_t size = round < 2300 ? round : random_bits() % 200'000, skew = random_bits() % 64;
    // Sized exactly, so that a sanitizer sees any read past the end.
    std::vector<uint8_t> data(skew + size);
    for (uint8_t& byte : data) byte = uint8_t(random_bits());
    const auto state = uint32_t(random_bits());
    CHECK(path.advance(state, data.data() + skew, size) == crc_bit_by_bit(state, Bytes(data).subspan(skew)));
  }
}

std::optional<std::vector<int64_t>> decoded_by(const VarintPath& path, Bytes run) try {
  std::vector<int64_t> values(path.count(run));
  path.decode(run, values);
  return values;
} catch (const Error&) {
  return {};
}

std::optional<std::vector<int64_t>> decoded_one_by_one(Bytes run) try {
  std::vector<int64_t> values;
  for (const uint8_t *at = run.data(), *end = at + run.size(); at != end;)
    values.push_back(int64_t(read_varint(at, end)));
  return values;
} catch (const Error&) {
  return {};
}

void test_varints(const VarintPath& path) {
  for (size_t round = 0; round < 20'000; ++round) {
    const size_t most_bits = 1 + round % 64;
    std::vector<int64_t> values(random_bits() % 300);
    for (int64_t& value : values) value = int64_t(random_bits() >> (63 - random_bits() % most_bits));

    std::vector<uint8_t> expected(varint_room(values.size())), room(expected.size());
    uint8_t* end = expected.data();
    for (const int64_t value : values) end = write_varint(end, uint64_t(value));
    std::vector<uint8_t> run(room.data(), path.encode(values, room.data()));
    CHECK(run == std::vector(expected.data(), end));
    CHECK(decoded_by(path, run) == values);

    std::vector<uint64_t> words(values.begin(), values.end());
    path.join(words, values.data());
    for (size_t at = 0; at < words.size(); ++at) CHECK(uint64_t(values[at]) == join_septets(words[at]));

    for (size_t changes = random_bits() % 200; changes && !run.empty(); --changes)
      run[random_bits() % run.size()] |= 0x80;
    CHECK(decoded_by(path, run) == decoded_one_by_one(run));
  }
}

void test_highway_hash(const HighwayPath& path) {
  const auto key = load<HighwayWords>(as_bytes("Riegeli/records\nRiegeli/records\n").data());
  std::vector<uint8_t> counting(53);
  std::iota(counting.begin(), counting.end(), 0);
  CHECK(path.hash(key, {}) == 0x72c3b1e9c0139fe1);
  CHECK(path.hash(key, Bytes(counting).first(7)) == 0x81d00cb703e09f52);
  CHECK(path.hash(key, counting) == 0x5cf2aee15870d288);
  for (size_t size = 0; size < 700; ++size) {
    std::vector<uint8_t> data(size);
    for (uint8_t& byte : data) byte = uint8_t(random_bits());
    CHECK(path.hash(key, data) == highway_paths().front().hash(key, data));
  }
}

}  // namespace

void test_every_path() {
  CHECK(crc32c(as_bytes("123456789")) == 0xe3069283);
  CHECK(crc32c(as_bytes("6789"), crc32c(as_bytes("12345"))) == 0xe3069283);
  for (const CrcPath& path : crc_paths()) {
    test_crc(path);
    std::printf("CRC-32C by %s: ok\n", path.name);
  }
  for (const HighwayPath& path : highway_paths()) {
    test_highway_hash(path);
    std::printf("HighwayHash by %s: ok\n", path.name);
  }
  for (const VarintPath& path : varint_paths()) {
    test_varints(path);
    std::printf("varints by %s: ok\n", path.name);
  }
}
