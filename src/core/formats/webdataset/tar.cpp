#include "formats/webdataset/tar.h"

#include <algorithm>
#include <charconv>
#include <numeric>

namespace bale::tar {
namespace {

struct Slot {
  size_t at, size;
};

constexpr Slot kName{0, 100}, kMode{100, 8}, kUser{108, 8}, kGroup{116, 8}, kSize{124, 12}, kTime{136, 12};
constexpr Slot kChecksum{148, 8}, kMagic{257, 8}, kUserName{265, 32}, kPrefix{345, 155};
constexpr size_t kTypeAt = 156;
constexpr std::string_view kPosixMagic{
    "ustar\0"
    "00",
    8};
// No user has a colon in their name.
constexpr std::string_view kRemarkPrefix = "bale:";
constexpr uint64_t kLongestNotes = 16 << 20, kImpossibleSize = uint64_t{1} << 55;

uint64_t padded(uint64_t size) { return (size + kBlockSize - 1) / kBlockSize * kBlockSize; }

std::string_view up_to_nul(std::string_view text) { return text.substr(0, text.find('\0')); }

std::string_view text_in(Bytes header, Slot slot) { return up_to_nul(as_text(header.subspan(slot.at, slot.size))); }

std::optional<uint64_t> number_of(std::string_view digits, int base) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
  if (error != std::errc() || end != digits.data() + digits.size() || value >= kImpossibleSize) return {};
  return value;
}

std::optional<uint64_t> number_in(Bytes header, Slot slot) {
  if (header[slot.at] == 0x80) {
    uint64_t value = 0;
    for (const uint8_t byte : header.subspan(slot.at + 1, slot.size - 1)) {
      value = value << 8 | byte;
      if (value >= kImpossibleSize) return {};
    }
    return value;
  }
  const std::string_view text = text_in(header, slot);
  const size_t first = text.find_first_not_of(' ');
  return first == text.npos ? 0 : number_of(text.substr(first, text.find_last_not_of(' ') + 1 - first), 8);
}

template <class Byte>
int checksum_of(Bytes header) {
  const auto add = [](int sum, uint8_t byte) { return sum + Byte(byte); };
  const Bytes own = header.subspan(kChecksum.at, kChecksum.size);
  return std::accumulate(header.data(), header.data() + kBlockSize, 8 * ' ', add) -
         std::accumulate(own.begin(), own.end(), 0, add);
}

bool is_header(Bytes header) {
  const auto stated = number_in(header, kChecksum);
  return stated &&
         (int64_t(*stated) == checksum_of<uint8_t>(header) || int64_t(*stated) == checksum_of<int8_t>(header));
}

// What the headers ahead of a member say of it.
struct Notes {
  std::optional<std::string_view> name;
  std::optional<uint64_t> size;
  bool is_sparse = false;

  // Each entry is "LENGTH key=value\n".
  bool add_pax(std::string_view entries) {
    while (!entries.empty() && entries[0]) {
      const size_t space = entries.find(' '), equals = entries.find('=');
      const uint64_t length = number_of(entries.substr(0, space), 10).value_or(0);
      if (length > entries.size() || equals >= length || space > equals || entries[length - 1] != '\n') return false;
      const auto key = entries.substr(space + 1, equals - space - 1),
                 value = entries.substr(equals + 1, length - equals - 2);
      if (key == "path") name = value;
      if (key == "size") size = number_of(value, 10);
      if (key == "size" && !size) return false;
      is_sparse |= key.starts_with("GNU.sparse.");
      entries.remove_prefix(length);
    }
    return true;
  }
};

void assign_role(Member& member, char type) {
  const std::string_view name = member.name, first = name.substr(0, name.find('/'));
  const size_t slash = name.rfind('/'), last_at = slash == name.npos ? 0 : slash + 1;
  const std::string_view last = name.substr(last_at);
  const bool is_about_the_archive = first.size() >= 4 && first.starts_with("__") && first.ends_with("__");
  const bool is_file = (type == '0' || type == '\0' || type == '7') && !last.empty();
  member.dot = name.find('.', last_at);
  const bool is_link = type == '1' || type == '2';
  if (is_about_the_archive || last.starts_with('.') || !(is_file || is_link)) member.role = Role::kIgnored;
  else if (is_link) member.role = Role::kLink;
  else member.role = member.dot == name.npos ? Role::kNoExtension : Role::kField;
}

void write_octal(uint8_t* header, Slot slot, uint64_t value) {
  if (value >> 3 * (slot.size - 1)) {
    header[slot.at] = 0x80;
    store(header + slot.at + slot.size - 8, __builtin_bswap64(value));
    return;
  }
  for (size_t at = slot.size - 1; at-- > 0; value >>= 3) header[slot.at + at] = uint8_t('0' + (value & 7));
}

uint8_t* write_entry(std::string_view name, char type, std::string_view remark, Bytes data, uint8_t* to) {
  copy_bytes(to, as_bytes(name.substr(0, kName.size)));
  write_octal(to, kMode, 0444);
  for (const Slot slot : {kUser, kGroup, kTime}) write_octal(to, slot, 0);
  write_octal(to, kSize, data.size());
  to[kTypeAt] = uint8_t(type);
  copy_bytes(to + kMagic.at, as_bytes(kPosixMagic));
  if (!remark.empty()) copy_bytes(copy_bytes(to + kUserName.at, as_bytes(kRemarkPrefix)), as_bytes(remark));
  write_octal(to, {kChecksum.at, kChecksum.size - 1}, uint64_t(checksum_of<uint8_t>({to, kBlockSize})));
  to[kChecksum.at + kChecksum.size - 1] = ' ';
  copy_bytes(to + kBlockSize, data);
  return to + kBlockSize + padded(data.size());
}

// The length of a PAX entry counts its own digits.
size_t size_of_path_entry(size_t name_size) {
  const size_t rest = name_size + std::string_view(" path=\n").size();
  return rest + std::to_string(rest + std::to_string(rest).size()).size();
}

}  // namespace

Found read_member(Bytes bytes, Member& member) {
  Notes notes;
  for (uint64_t at = 0;;) {
    member.data.start = at + kBlockSize;
    if (bytes.size() < member.data.start) return Found::kTooLittle;
    const Bytes header = bytes.subspan(at, kBlockSize);
    if (!is_header(header))
      return at == 0 && std::ranges::count(header, 0) == kBlockSize ? Found::kZeros : Found::kDamaged;
    const auto size = number_in(header, kSize);
    if (!size) return Found::kDamaged;
    const char type = char(header[kTypeAt]);
    if (type != 'x' && type != 'X' && type != 'g' && type != 'L' && type != 'K') {
      if (notes.is_sparse || type == 'S')
        fail(Fault::Format, "the archive has a sparse file, which bale does not read. Pack it again without --sparse");
      const bool is_posix = as_text(header.subspan(kMagic.at, 6)) == kPosixMagic.substr(0, 6);
      member.name = is_posix && !notes.name ? text_in(header, kPrefix) : "";
      if (!member.name.empty()) member.name += '/';
      member.name += notes.name.value_or(text_in(header, kName));
      const std::string_view user = text_in(header, kUserName);
      member.remark = user.starts_with(kRemarkPrefix) ? user.substr(kRemarkPrefix.size()) : "";
      member.is_from_bale = is_posix && (user.empty() || !member.remark.empty()) &&
                            text_in(header, kMode) == "0000444" && text_in(header, kTime) == "00000000000";
      const bool has_data = type < '1' || type > '6';
      member.data.end = member.data.start + (has_data ? notes.size.value_or(*size) : 0);
      assign_role(member, type);
      return Found::kMember;
    }
    at += kBlockSize + padded(*size);
    if (at > kLongestNotes) return Found::kDamaged;
    if (at > bytes.size()) continue;
    const std::string_view text = as_text(bytes.subspan(member.data.start, *size));
    Notes for_all;
    if (type == 'L') notes.name = up_to_nul(text);
    else if (type != 'K' && !(type == 'g' ? for_all : notes).add_pax(text)) return Found::kDamaged;
    if (for_all.name || for_all.size) fail(Fault::Format, "a global tar header gives all members one name or size");
    if (type == 'g' && member.data.start == kBlockSize) {
      // Nothing need follow it.
      member.role = Role::kIgnored;
      member.data.end = member.data.start + *size;
      return Found::kMember;
    }
  }
}

std::optional<size_t> find_header(Bytes bytes) {
  const std::string_view text = as_text(bytes);
  for (size_t magic = kMagic.at; (magic = text.find("ustar", magic)) != text.npos; ++magic) {
    const size_t at = magic - kMagic.at;
    if (at + kBlockSize <= bytes.size() && is_header(bytes.subspan(at, kBlockSize))) return at;
  }
  return {};
}

Found Scanner::scan(Bytes bytes, std::vector<Extent>& records) {
  Member member;
  for (uint64_t at = 0;; at += member.size(), position += member.size()) {
    const Found found = read_member(bytes.subspan(std::min<uint64_t>(at, bytes.size())), member);
    wanted = member.data.start;
    if (found != Found::kMember) return found;
    if (member.role == Role::kLink && link.empty()) link = member.name;
    if (member.role == Role::kNoExtension && without_extension.empty()) without_extension = member.name;
    if (member.role != Role::kField) continue;
    const bool begins_record = !open || member.key() != key;
    // bale writes each record whole, but lets a key come again, as when two datasets are joined.
    if (keys.add(member.key(), member.field(), begins_record) && !member.is_from_bale && stray.empty())
      stray = member.name;
    if (begins_record) {
      if (open) records.push_back(*open);
      open = {position, position};
      key = member.key();
    }
    open->end = position + member.size();
  }
}

size_t size_of_member(size_t name_size, size_t data_size) {
  const size_t notes = name_size > kName.size ? kBlockSize + padded(size_of_path_entry(name_size)) : 0;
  return notes + kBlockSize + padded(data_size);
}

uint8_t* write_member(std::string_view name, std::string_view remark, Bytes data, uint8_t* to) {
  if (kRemarkPrefix.size() + remark.size() >= kUserName.size) fail(Fault::Schema, "the name of the type is too long");
  if (name.size() > kName.size) {
    const std::string entry = std::to_string(size_of_path_entry(name.size())) + " path=" + std::string(name) + "\n";
    to = write_entry("././@PaxHeader", 'x', "", as_bytes(entry), to);
  }
  return write_entry(name, '0', remark, data, to);
}

}  // namespace bale::tar
