#include "base/highway_hash.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace bale {
namespace {

constexpr size_t kPacketSize = 32;
constexpr HighwayWords kFirstP = {0xdbe6d5d5fe4cce2f, 0xa4093822299f31d0, 0x13198a2e03707344, 0x243f6a8885a308d3};
constexpr HighwayWords kFirstQ = {0x3bd39e10cb0ef593, 0xc0acf169b5f18a8c, 0xbe5466cf34e90c6c, 0x452821e638d01377};
// Each half of a vector is rebuilt from these of its bytes.
constexpr std::array<uint8_t, 16> kZipper = {3, 12, 2, 5, 14, 1, 15, 0, 11, 4, 10, 13, 9, 6, 8, 7};

using Packet = std::array<uint8_t, kPacketSize>;

// The last bytes, which are fewer than a packet, as a whole one.
Packet packet_of(Bytes tail) {
  Packet packet{};
  const size_t size = tail.size(), odd = size % 4, even = size - odd;
  copy_bytes(packet.data(), tail.first(even));
  if (size >= 16) {
    copy_bytes(&packet[28], tail.last(4));
  } else if (odd) {
    packet[16] = tail[even];
    packet[17] = tail[even + odd / 2];
    packet[18] = tail.back();
  }
  return packet;
}

struct State {
  HighwayWords a, b, p = kFirstP, q = kFirstQ;

  explicit State(const HighwayWords& key) {
    for (size_t lane = 0; lane < 4; ++lane) {
      a[lane] = p[lane] ^ key[lane];
      b[lane] = q[lane] ^ std::rotl(key[lane], 32);
    }
  }

  static void add_zipped(HighwayWords& to, const HighwayWords& from) {
    const auto bytes = std::bit_cast<Packet>(from);
    Packet zipped;
#pragma GCC unroll 32
    for (size_t at = 0; at < kPacketSize; ++at) zipped[at] = bytes[(at & 16) + kZipper[at % 16]];
    for (size_t lane = 0; lane < 4; ++lane) to[lane] += load<uint64_t>(&zipped[8 * lane]);
  }

  void round(const HighwayWords& input) {
    for (size_t lane = 0; lane < 4; ++lane) {
      b[lane] += p[lane] + input[lane];
      p[lane] ^= uint32_t(b[lane]) * (a[lane] >> 32);
      a[lane] += q[lane];
      q[lane] ^= uint32_t(a[lane]) * (b[lane] >> 32);
    }
    add_zipped(a, b);
    add_zipped(b, a);
  }
};

uint64_t hash_portable(const HighwayWords& key, Bytes data) {
  State state(key);
  for (; data.size() >= kPacketSize; data = data.subspan(kPacketSize)) state.round(load<HighwayWords>(data.data()));
  if (const int left = int(data.size())) {
    for (uint64_t& word : state.a) word += uint64_t(left) * 0x100000001;
    for (uint64_t& word : state.b)
      word = uint64_t(std::rotl(uint32_t(word >> 32), left)) << 32 | std::rotl(uint32_t(word), left);
    state.round(std::bit_cast<HighwayWords>(packet_of(data)));
  }
  for (int turn = 0; turn < 4; ++turn) {
    const HighwayWords& a = state.a;
    state.round({std::rotl(a[2], 32), std::rotl(a[3], 32), std::rotl(a[0], 32), std::rotl(a[1], 32)});
  }
  return state.a[0] + state.b[0] + state.p[0] + state.q[0];
}

#if defined(__x86_64__)
#define AVX2_TARGET __attribute__((target("avx2")))

AVX2_TARGET __m256i vector_at(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }

struct VectorState {
  __m256i a, b, p, q;

  AVX2_TARGET void round(__m256i input) {
    const __m256i zipper = _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(&kZipper)));
    b = _mm256_add_epi64(b, _mm256_add_epi64(p, input));
    p = _mm256_xor_si256(p, _mm256_mul_epu32(b, _mm256_srli_epi64(a, 32)));
    a = _mm256_add_epi64(a, q);
    q = _mm256_xor_si256(q, _mm256_mul_epu32(a, _mm256_srli_epi64(b, 32)));
    a = _mm256_add_epi64(a, _mm256_shuffle_epi8(b, zipper));
    b = _mm256_add_epi64(b, _mm256_shuffle_epi8(a, zipper));
  }
};

AVX2_TARGET uint64_t hash_avx2(const HighwayWords& key, Bytes data) {
  const State first(key);
  VectorState state{vector_at(&first.a), vector_at(&first.b), vector_at(&first.p), vector_at(&first.q)};
  for (; data.size() >= kPacketSize; data = data.subspan(kPacketSize)) state.round(vector_at(data.data()));
  if (const int left = int(data.size())) {
    const __m256i count = _mm256_set1_epi32(left);
    state.a = _mm256_add_epi64(state.a, count);
    state.b = _mm256_sllv_epi32(state.b, count) | _mm256_srlv_epi32(state.b, _mm256_set1_epi32(32 - left));
    state.round(vector_at(packet_of(data).data()));
  }
  for (int turn = 0; turn < 4; ++turn)
    state.round(_mm256_permutevar8x32_epi32(state.a, _mm256_setr_epi32(5, 4, 7, 6, 1, 0, 3, 2)));
  const __m256i sum = _mm256_add_epi64(_mm256_add_epi64(state.a, state.b), _mm256_add_epi64(state.p, state.q));
  return uint64_t(_mm256_extract_epi64(sum, 0));
}
#endif

const auto hash_fastest = highway_paths().back().hash;

}  // namespace

std::vector<HighwayPath> highway_paths() {
  std::vector<HighwayPath> paths{{"portable", hash_portable}};
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2")) paths.push_back({"avx2", hash_avx2});
#endif
  return paths;
}

uint64_t highway_hash(const HighwayWords& key, Bytes data) { return hash_fastest(key, data); }

}  // namespace bale
