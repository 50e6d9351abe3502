// Tar archives, and the records that WebDataset makes of their members.
#pragma once

#include <optional>
#include <vector>

#include "base/bytes.h"
#include "formats/webdataset/key_log.h"

namespace bale::tar {

constexpr size_t kBlockSize = 512;

// What stands where a member should. A note, such as a long name, may be `kDamaged` although its header is not.
enum class Found { kMember, kTooLittle, kZeros, kDamaged };

// What WebDataset makes of a member.
enum class Role { kField, kIgnored, kLink, kNoExtension };

struct Member {
  Role role = Role::kIgnored;
  std::string name;
  // Where the dot after the key is.
  size_t dot = 0;
  // What bale wrote in place of the user's name.
  std::string_view remark;
  // Whether the header is one that `write_member` makes.
  bool is_from_bale = false;
  // From the start of its first header.
  Extent data = {};

  std::string_view key() const { return std::string_view(name).substr(0, dot); }
  std::string_view field() const { return std::string_view(name).substr(dot + 1); }
  uint64_t size() const { return (data.end + kBlockSize - 1) / kBlockSize * kBlockSize; }
};

// Reads the headers that `bytes` begins with. After `kTooLittle`, `member.data.start` is how many bytes would help.
Found read_member(Bytes bytes, Member& member);

// How far into `bytes` the first intact header is.
std::optional<size_t> find_header(Bytes bytes);

// Calls `visit` for each field of a record that `Scanner` found, with the extent of its data in `record`.
template <class Visit>
void for_each_field(Bytes record, Visit visit) {
  Member member;
  for (uint64_t at = 0; at < record.size(); at += member.size()) {
    if (read_member(record.subspan(at), member) != Found::kMember || member.size() > record.size() - at)
      fail(Fault::Corrupt, "a tar header is damaged");
    if (member.role == Role::kField) visit(member, Extent{at + member.data.start, at + member.data.end});
  }
}

// Finds records from their headers alone, so that the caller need not read what lies between.
struct Scanner {
  // Where the next member begins, and how many bytes of it the last scan would have needed.
  uint64_t position = 0, wanted = kBlockSize;
  // The record that the next member may yet belong to.
  std::optional<Extent> open;
  std::string key;
  // The first member of each kind that was passed over.
  std::string link, without_extension;
  // The first member that lies apart from the others of its key.
  std::string stray;
  KeyLog keys;

  // Goes on with another archive that begins at `start`, whose keys may continue those of this one.
  void continue_at(uint64_t start) {
    position = start;
    wanted = kBlockSize;
    open.reset();
  }

  // `bytes` begins at `position`. Adds the records that another follows, and returns what stopped it.
  Found scan(Bytes bytes, std::vector<Extent>& records);
};

// The bytes that `write_member` needs.
size_t size_of_member(size_t name_size, size_t data_size);

// Writes to zeroed memory, and returns the end.
uint8_t* write_member(std::string_view name, std::string_view remark, Bytes data, uint8_t* to);

}  // namespace bale::tar
