#include "pickle/graph.h"

#include <algorithm>
#include <charconv>
#include <unordered_map>

namespace bale::pickle {
namespace {

[[noreturn]] void malformed(std::string_view cause) { fail(Fault::Corrupt, "the pickle " + std::string(cause)); }

class Machine {
 public:
  explicit Machine(Bytes data) : rest_(data), size_(data.size()) {
    nodes_.reserve(std::min<size_t>(data.size() / 2, 256));
    nodes_.push_back({Kind::None});
  }

  Graph run(void (*now_and_then)()) {
    size_t steps = 0;
    for (uint8_t opcode; (opcode = take(1)[0]) != '.'; step(opcode))
      if (++steps % (1 << 18) == 0) now_and_then();
    const uint32_t root = pop();
    return {std::move(nodes_), root, size_ - rest_.size()};
  }

 private:
  void step(uint8_t opcode) {
    switch (opcode) {
      case 0x80:
        if (number(1) > 5) fail(Fault::Format, "the pickle's protocol is newer than 5");
        return;
      case 0x95: take(8); return;  // Frames only help a reader to buffer.

      case 'N': return stack_.push_back(0);
      case 0x88:
      case 0x89: return push({Kind::Bool, opcode == 0x88});
      case 'K': return push({Kind::Integer, number(1)});
      case 'M': return push({Kind::Integer, number(2)});
      case 'J': return push({Kind::Integer, uint64_t(int64_t(int32_t(number(4))))});
      case 'G': return push({Kind::Float, __builtin_bswap64(number(8))});
      case 0x8a: return push_sized(Kind::BigInteger, 1);
      case 0x8b: return push_sized(Kind::BigInteger, 4);
      case 'I':
      case 'L': {
        const Bytes digits = line();
        if (as_text(digits) == "00" || as_text(digits) == "01") return push({Kind::Bool, digits[1] == '1'});
        return push({Kind::IntegerText, 0, digits});
      }
      case 'F': return push({Kind::FloatText, 0, line()});
      case 'V': return push({Kind::EscapedText, 0, line()});
      case 0x8c: return push_sized(Kind::Text, 1);
      case 'X': return push_sized(Kind::Text, 4);
      case 0x8d: return push_sized(Kind::Text, 8);
      case 'C':
      case 'U': return push_sized(Kind::Bytes, 1);
      case 'B':
      case 'T': return push_sized(Kind::Bytes, 4);
      case 0x8e: return push_sized(Kind::Bytes, 8);
      case 0x96: return push_sized(Kind::ByteArray, 8);
      case 0x98: top(); return;  // Marks a buffer read-only.

      case '(': return marks_.push_back(stack_.size());
      case '0': stack_.size() > floor() ? void(pop()) : void(pop_marked()); return;
      case '1': pop_marked(); return;
      case '2': return stack_.push_back(top());

      case ']': return push({Kind::List});
      case ')': return push({Kind::Tuple});
      case '}': return push({Kind::Dict});
      case 0x8f: return push({Kind::Set});
      case 'l': return push({Kind::List, 0, {}, pop_marked()});
      case 't': return push({Kind::Tuple, 0, {}, pop_marked()});
      case 'd': return push({Kind::Dict, 0, {}, paired(pop_marked())});
      case 0x91: return push({Kind::FrozenSet, 0, {}, pop_marked()});
      case 0x85:
      case 0x86:
      case 0x87: return push({Kind::Tuple, 0, {}, pop_many(opcode - 0x84u)});
      case 'a': return add(Kind::List, kElements, pop_many(1));
      case 'e': return add(Kind::List, kElements, pop_marked());
      case 0x90: return add(Kind::Set, kElements, pop_marked());
      case 's': return add(Kind::Dict, kPairs, pop_many(2));
      case 'u': return add(Kind::Dict, kPairs, paired(pop_marked()));

      case 0x94: return remember(memo_.size() + sparse_memo_.size());
      case 'q': return remember(number(1));
      case 'r': return remember(number(4));
      case 'p': return remember(decimal());
      case 'h': return recall(number(1));
      case 'j': return recall(number(4));
      case 'g': return recall(decimal());

      case 'c':
        push({Kind::Text, 0, line()});
        push({Kind::Text, 0, line()});
        return push_global();
      case 0x93: return push_global();
      case 'R': return push_call(false);
      case 0x81: return push_call(true);
      case 0x92:
        if (const Node& keywords = nodes_[pop()]; !keywords.items.empty())
          refuse("calls a class with keyword arguments");
        return push_call(true);
      case 'b': {
        const uint32_t state = pop();
        if (nodes_[top()].kind != Kind::Call || nodes_[top()].items[kState])
          malformed("sets a state in the wrong place");
        nodes_[top()].items[kState] = state;
        return;
      }
      case 'Q': {  // A persistent id becomes a call of `pickle.persistent_load`.
        std::vector<uint32_t> id = pop_many(1);
        push({Kind::Text, 0, as_bytes("pickle")});
        push({Kind::Text, 0, as_bytes("persistent_load")});
        push_global();
        push({Kind::Tuple, 0, {}, std::move(id)});
        return push_call(false);
      }
      case 'i':
      case 'o':
      case 'P':
      case 'S': refuse("uses an opcode of Python 2");
      case 0x82:
      case 0x83:
      case 0x84: refuse("names an object by its extension code");
      case 0x97: fail(Fault::Format, "the pickle needs buffers that were sent apart from it");
    }
    malformed("has an unknown opcode");
  }

  [[noreturn]] static void refuse(std::string_view cause) {
    fail(Fault::Unsafe, "the pickle " + std::string(cause) + ", so it cannot be read as data");
  }

  Bytes take(uint64_t size) {
    if (size > rest_.size()) malformed("is cut off");
    const Bytes taken = rest_.first(size);
    rest_ = rest_.subspan(size);
    return taken;
  }

  uint64_t number(size_t size) {
    uint64_t value = 0;
    std::memcpy(&value, take(size).data(), size);
    return value;
  }

  Bytes line() {
    const size_t size = size_t(std::find(rest_.begin(), rest_.end(), '\n') - rest_.begin());
    return take(size + 1).first(size);
  }

  uint64_t decimal() {
    const std::string_view digits = as_text(line());
    uint64_t value = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), value).ec != std::errc())
      malformed("has a bad number");
    return value;
  }

  uint32_t make(Node node) {
    if (nodes_.size() == UINT32_MAX) fail(Fault::Limit, "the pickle holds too many values");
    nodes_.push_back(std::move(node));
    return uint32_t(nodes_.size() - 1);
  }

  void push(Node node) { stack_.push_back(make(std::move(node))); }
  void push_sized(Kind kind, size_t size_of_size) { push({kind, 0, take(number(size_of_size))}); }

  void push_global() {
    std::vector<uint32_t> names = pop_many(2);
    if (nodes_[names[0]].kind != Kind::Text || nodes_[names[1]].kind != Kind::Text)
      malformed("names a global without text");
    push({Kind::Global, 0, {}, std::move(names)});
  }

  void push_call(bool is_new) {
    const uint32_t arguments = pop(), callable = pop();
    if (nodes_[arguments].kind != Kind::Tuple) malformed("has a call without arguments");
    push({Kind::Call, is_new, {}, {callable, arguments, 0, 0, 0}});
  }

  size_t floor() const { return marks_.empty() ? 0 : marks_.back(); }

  uint32_t top() const {
    if (stack_.size() == floor()) malformed("uses a value that it never made");
    return stack_.back();
  }

  uint32_t pop() {
    const uint32_t node = top();
    stack_.pop_back();
    return node;
  }

  std::vector<uint32_t> pop_many(size_t count) {
    if (stack_.size() - floor() < count) malformed("uses a value that it never made");
    std::vector<uint32_t> items(stack_.end() - ptrdiff_t(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<uint32_t> pop_marked() {
    if (marks_.empty()) malformed("ends a group that never began");
    std::vector<uint32_t> items = pop_many(stack_.size() - floor());
    marks_.pop_back();
    return items;
  }

  static std::vector<uint32_t> paired(std::vector<uint32_t> items) {
    if (items.size() % 2) malformed("has a key without a value");
    return items;
  }

  void add(Kind kind, CallSlot slot, std::vector<uint32_t> items) {
    uint32_t target = top();
    if (nodes_[target].kind == Kind::Call) {
      kind = slot == kPairs ? Kind::Dict : Kind::List;
      if (!nodes_[target].items[slot]) {
        const uint32_t holder = make({kind});
        nodes_[target].items[slot] = holder;
      }
      target = nodes_[target].items[slot];
    }
    Node& node = nodes_[target];
    if (node.kind != kind) malformed("adds items to a value that cannot take them");
    if (node.items.empty()) node.items = std::move(items);
    else node.items.insert(node.items.end(), items.begin(), items.end());
  }

  // Picklers number the memo from 0 on. Any other number must not decide the size of an allocation.
  void remember(uint64_t index) {
    if (index < memo_.size()) memo_[index] = top();
    else if (index == memo_.size()) memo_.push_back(top());
    else sparse_memo_[index] = top();
  }

  void recall(uint64_t index) {
    if (index < memo_.size()) return stack_.push_back(memo_[index]);
    const auto found = sparse_memo_.find(index);
    if (found == sparse_memo_.end()) malformed("refers to a value that it never made");
    stack_.push_back(found->second);
  }

  Bytes rest_;
  size_t size_;
  std::vector<Node> nodes_;
  std::vector<uint32_t> stack_, memo_;
  std::unordered_map<uint64_t, uint32_t> sparse_memo_;
  std::vector<size_t> marks_;
};

}  // namespace

Graph parse(Bytes data, void (*now_and_then)()) { return Machine(data).run(now_and_then); }

}  // namespace bale::pickle
