#include "message/reader.h"

namespace bale::message {
namespace {

constexpr char kUpgrade[] = "It is damaged, or needs a newer bale: upgrade to read it";

size_t item_size_of(uint8_t code, uint64_t parameter) {
  if (code < kPlainDtypes) return kItemSizes[code];
  if (code >= 32 && code <= 40) return code == 32 ? 2 : 1;
  if ((code == 64 || code == 65) && parameter > 0 && parameter < 1 << 28) return parameter * (code == 65 ? 4 : 1);
  if (code == 66 || code == 67) return 8;
  fail(Fault::Format, std::string("an array has an unknown dtype. ") + kUpgrade);
}

}  // namespace

Bytes structure_of(Bytes head) {
  if ((!head.empty() && head[0] != 0xc1) || (head.size() > 1 && head[1] != 'B'))
    fail(Fault::Format, "the bytes are not a bale message");
  if (head.size() < kHeaderSize) fail(Fault::Corrupt, "the message is cut off inside its header");
  if (load<uint32_t>(head.data()) != kPreamble)
    fail(Fault::Format, std::string("the message has an unknown version or flag. ") + kUpgrade);
  const uint64_t size = load<uint64_t>(&head[4]);
  if (size > head.size() - kHeaderSize) fail(Fault::Corrupt, "the message is cut off inside its structure");
  return head.subspan(kHeaderSize, size);
}

ArrayHeader::ArrayHeader(Bytes payload) {
  Reader reader(payload);
  code = reader.take(1)[0];
  flags = reader.take(1)[0];
  if (code >= kFirstParametric) parameter = reader.next_count();
  item_size = item_size_of(code, parameter);
  const size_t width = packed_width(flags);
  if (flags >= 32 || (width && ((code != kInt32 && code != kInt64) || width >= item_size || flags & kBigEndian)))
    fail(Fault::Format, std::string("an array has unknown flags. ") + kUpgrade);
  uint64_t span = item_size;
  bool is_empty = false;
  for (; !reader.done(); ++rank) {
    const uint64_t length = reader.next_count();
    is_empty |= length == 0;
    if (rank == kMaxRank || __builtin_mul_overflow(span, length ? length : 1, &span) || span >> 62)
      fail(Fault::Corrupt, "an array has an impossible shape");
    shape[rank] = int64_t(length);
  }
  stored_size = is_empty ? 0 : width ? span / item_size * width : span;
}

void skip(const Token& token, Reader& reader, DataCursor& data, int depth, std::vector<Extent>* blobs) {
  if (token.type == Type::List || token.type == Type::Map) {
    check_depth(depth + 1);
    for (uint64_t left = token.word << (token.type == Type::Map); left; --left)
      skip(reader.next(), reader, data, depth + 1, blobs);
  }
  if (token.type != Type::Extension) return;
  Reader inner(token.bytes);
  switch (Extension(token.word)) {
    case Extension::Array: data.claim(ArrayHeader(token.bytes).stored_size); return;
    case Extension::Blob: {
      const bool is_text = inner.take(1)[0];
      const Extent extent = data.claim(inner.next_count());
      if (blobs && !is_text) blobs->push_back(extent);
      return;
    }
    case Extension::Tuple:
    case Extension::Set:
    case Extension::FrozenSet:
    case Extension::Object: {
      const Token items = inner.next();
      if (items.type != Type::List) fail(Fault::Corrupt, "a container in the message holds no list");
      return skip(items, inner, data, depth, blobs);
    }
    case Extension::BigInteger:
    case Extension::Complex:
    case Extension::Scalar: return;
  }
  fail(Fault::Format, std::string("the message has an unknown extension type. ") + kUpgrade);
}

}  // namespace bale::message
