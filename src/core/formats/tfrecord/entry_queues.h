// Sorting the features of several Examples by key, before they are decoded.
//
// If rows differ in their keys or in the order of those, the processor cannot predict what kind of value comes next in
// a row. The values of one key are alike, so it is faster to find all entries first and then decode them key by key.
#pragma once

#include "columns/column.h"

namespace bale::tfrecord {

// A queue of entries for each field.
class EntryQueues {
 public:
  // After so many messages the queues must be drained. A message has a key only once, so no queue gets longer.
  static constexpr size_t kMaxMessages = 256;

  // A Features message, or what is left of one.
  struct Message {
    Bytes bytes;
    size_t row;
  };

  // An entry of a Features message, by the index of the message and its offset there.
  struct Entry {
    uint32_t message, offset;
  };

  explicit EntryQueues(columns::Fields& fields) : fields_(fields) {}

  columns::Fields& fields() const { return fields_; }
  std::span<const Message> messages() const { return messages_; }

  // The entries that are pushed from now on lie in this message, which is smaller than 4 GiB.
  void begin_message(Message message) { messages_.push_back(message); }

  // Queues the entry that `rest` begins with.
  void push(columns::Field& field, Bytes rest) {
    make_queues();
    push_to(queues_[field.index], field, entry_at(rest.data()));
  }

  // Queues the commonest entries, short ones with a known key, until another kind comes. Returns the last field.
  [[gnu::noinline]] columns::Field* push_short_entries(Bytes& rest, columns::Field* last) {
    // An entry reads `0a L 0a K key 12 N feature`.
    constexpr size_t kOverhead = 6;
    make_queues();
    const uint8_t *at = rest.data(), *const end = at + rest.size();
    const columns::Fields::Table table = fields_.table();
    Vector<Entry>* const queues = queues_.data();
    const size_t rows_end = messages_.back().row + 1;
    Entry entry = entry_at(at);
    while (size_t(end - at) >= kOverhead && (load<uint32_t>(at) & 0x80ff80ff) == 0x000a000a) {
      const size_t size = size_t{at[1]} + 2, key_size = at[3];
      if (size > size_t(end - at) || key_size + kOverhead > size) break;
      // The feature must fill the rest of the entry, so that no second key can follow.
      if (load<uint16_t>(at + 4 + key_size) != (0x12 | (size - key_size - kOverhead) << 8)) break;
      columns::Field* const field = table.find({at + 4, key_size}, end);
      if (!field || field->rows_end >= rows_end) break;
      field->rows_end = rows_end;
      push_to(queues[field->index], *field, entry);
      last = last->next = field;
      at += size;
      entry.offset += uint32_t(size);
    }
    rest = {at, end};
    return last;
  }

  // Empties the queue of a field. The entries stay valid until the next push.
  std::span<const Entry> take(const columns::Field& field) {
    if (field.index >= queues_.size()) return {};
    Vector<Entry>& queue = queues_[field.index];
    const std::span<const Entry> entries = queue;
    queue.drop(queue.size());
    return entries;
  }

  // Calls `visit` with each field and its entries, and then forgets all entries and messages.
  template <class Visit>
  void drain(Visit&& visit) {
    for (const size_t index : waiting_) {
      columns::Field& field = *fields_.all()[index];
      visit(field, take(field));
    }
    waiting_.drop(waiting_.size());
    messages_.drop(messages_.size());
  }

 private:
  void make_queues() {
    if (queues_.size() < fields_.all().size()) queues_.resize(2 * fields_.all().size());
  }

  Entry entry_at(const uint8_t* at) const {
    return {uint32_t(messages_.size() - 1), uint32_t(at - messages_.back().bytes.data())};
  }

  [[gnu::always_inline]] void push_to(Vector<Entry>& queue, columns::Field& field, Entry entry) {
    if (queue.empty()) [[unlikely]]
      waiting_.push_back(field.index);
    queue.push_back(entry);
  }

  columns::Fields& fields_;
  Vector<Message> messages_;
  // By the index of the field.
  std::vector<Vector<Entry>> queues_;
  // The indices of the fields that have entries.
  Vector<size_t> waiting_;
};

}  // namespace bale::tfrecord
