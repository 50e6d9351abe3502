// Token numbers and labels are small integers in wide types. A file stores them narrow, which makes it smaller and
// quicker to read.
#include "message/format.h"

#if defined(__x86_64__)
#define WIDE_TARGET __attribute__((target("avx2")))
#else
#define WIDE_TARGET
#endif

namespace bale::message {
namespace {

template <class From, class To>
[[gnu::always_inline]] inline void convert_portable(const uint8_t* __restrict from, size_t count,
                                                    uint8_t* __restrict to) {
  for (size_t at = 0; at < count; ++at) store(to + at * sizeof(To), To(load<From>(from + at * sizeof(From))));
}

template <class From, class To>
WIDE_TARGET void convert_wide(const uint8_t* __restrict from, size_t count, uint8_t* __restrict to) {
  convert_portable<From, To>(from, count, to);
}

template <class Visit>
void with_unsigned(size_t size, Visit&& visit) {
  if (size == 1) visit(uint8_t{});
  if (size == 2) visit(uint16_t{});
  if (size == 4) visit(uint32_t{});
  if (size == 8) visit(uint64_t{});
}

void convert(Bytes from, size_t from_size, size_t to_size, uint8_t* to) {
  with_unsigned(from_size, [&]<class From>(From) {
    with_unsigned(to_size, [&]<class To>(To) {
#if defined(__x86_64__)
      if (!__builtin_cpu_supports("avx2"))
        return convert_portable<From, To>(from.data(), from.size() / sizeof(From), to);
#endif
      convert_wide<From, To>(from.data(), from.size() / sizeof(From), to);
    });
  });
}

}  // namespace

uint8_t choose_packing(Bytes values, size_t item_size) {
  if (values.size() < 16 * item_size) return 0;
  uint64_t bits = load<uint64_t>(values.last(8).data());
  for (size_t at = 0; at + 8 <= values.size(); at += 8) bits |= load<uint64_t>(values.data() + at);
  if (item_size == 4) bits = uint32_t(bits | bits >> 32);
  const uint8_t flags = bits >> 32 ? 0 : bits >> 16 ? 24 : bits >> 8 ? 16 : 8;
  return packed_width(flags) < item_size ? flags : 0;
}

void pack(Bytes values, size_t item_size, size_t width, uint8_t* to) { convert(values, item_size, width, to); }

void unpack(Bytes packed, size_t width, size_t item_size, uint8_t* to) { convert(packed, width, item_size, to); }

}  // namespace bale::message
