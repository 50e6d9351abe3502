// What can be done with a column of strings while they still lie in their payloads.
#include "base/bulk_copy.h"
#include "base/utf8.h"
#include "columns/tally.h"
#include "formats/tfrecord/tensor.h"
#include "python/columns.h"
#include "python/message.h"

namespace bale::python {
namespace {

using columns::String;

size_t total_size(const Spans& spans) {
  size_t total = 0;
  for (const String& string : spans.all) total += string.bytes().size();
  return total;
}

// Short strings are mostly labels and categories, which repeat. Sharing one object spares making and freeing others.
// The GIL guards the recent ones.
template <bool kIsText>
class ShortStrings {
 public:
  [[gnu::always_inline]] PyObject* get(const String& string) {
    if (misses_in_a_row_ == kMissesOfUniqueStrings) return make(string);
    Entry& entry = recent[((string.head() + std::rotl(string.tail(), 29)) * 0x9e3779b97f4a7c15) >> (64 - kBits)];
    if (entry.string.has_words_of(string) && entry.object) {
      misses_in_a_row_ = 0;
      return Py_NewRef(entry.object);
    }
    ++misses_in_a_row_;
    PyObject* const made = make(string);
    if (++misses % kMissesForEachEntry == 0) {
      entry.string = string;
      Py_XSETREF(entry.object, Py_NewRef(made));
    }
    return made;
  }

 private:
  static constexpr int kBits = 14;
  // A frequent string soon gets its turn, and those that never repeat push few others out.
  static constexpr size_t kMissesForEachEntry = 7;
  // After so many, the rest of a column is taken to be identifiers, which are not worth looking up.
  static constexpr size_t kMissesOfUniqueStrings = 48;

  static PyObject* make(const String& string) {
    return (kIsText ? new_text(string.bytes()) : new_bytes(string.bytes())).release().ptr();
  }

  struct Entry {
    String string;
    PyObject* object;
  };

  static inline Entry recent[1 << kBits];
  static inline size_t misses = 0;
  size_t misses_in_a_row_ = 0;
};

template <bool kIsText>
void fill(PyObject** items, std::span<const String> strings, std::span<const int64_t> rows, LateCopies& copies) {
  ShortStrings<kIsText> short_strings;
  for (size_t index = 0; index < strings.size(); ++index) {
    const String& string = strings[index];
    PyObject*& item = items[rows.empty() ? index : size_t(rows[index])];
    if (string.is_short()) {
      item = short_strings.get(string);
      continue;
    }
    if (!kIsText && string.is_object()) {
      item = bytes_object_of(string.bytes()).release().ptr();
      continue;
    }
    if (index + 8 < strings.size()) prefetch(strings[index + 8].bytes().data());
    item = (kIsText ? new_text(string.bytes()) : copies.new_bytes(string.bytes())).release().ptr();
  }
}

// A list of `count` with the strings at ascending `rows`, and `filler` elsewhere.
nb::object spread(const Spans& spans, bool is_text, size_t count, nb::handle rows, nb::handle filler) {
  const auto listed = rows.is_none() ? std::span<const int64_t>() : int64s_of(rows);
  const auto is_inside = [&](int64_t row) { return size_t(row) < count; };
  if (spans.all.size() != (rows.is_none() ? count : listed.size()) || !std::ranges::all_of(listed, is_inside))
    throw nb::value_error("a column's rows do not match its values");
  const nb::object list = new_list(count);
  // The collector must not find the list before it is full, and other threads run while large strings are copied.
  PyObject_GC_UnTrack(list.ptr());
  LateCopies copies;
  (is_text ? fill<true> : fill<false>)(PySequence_Fast_ITEMS(list.ptr()), spans.all, listed, copies);
  copies.run();
  if (!rows.is_none()) fill_gaps(list, filler);
  PyObject_GC_Track(list.ptr());
  return list;
}

// `count` lists, which share the strings evenly unless there are offsets.
nb::object split(const Spans& spans, bool is_text, size_t count, nb::handle offsets) {
  const RowBounds bounds(count, offsets, spans.all.size());
  const nb::object lists = new_list(count);
  PyObject_GC_UnTrack(lists.ptr());
  LateCopies copies;
  {
    const NoCollection paused;
    for (size_t row = 0; row < count; ++row) {
      const auto [start, end] = bounds[row];
      const nb::object list = new_list(end - start);
      // Strings make no cycles, and visiting each took the collector a third as long as making them.
      PyObject_GC_UnTrack(list.ptr());
      (is_text ? fill<true> : fill<false>)(PySequence_Fast_ITEMS(list.ptr()),
                                           std::span(spans.all).subspan(start, end - start), {}, copies);
      put(lists, row, list);
    }
  }
  copies.run();
  PyObject_GC_Track(lists.ptr());
  return lists;
}

nb::object to_list(const Spans& spans, bool is_text) {
  return spread(spans, is_text, spans.all.size(), nb::none(), nb::none());
}

// The strings in one array, and the offsets of each.
nb::tuple joined(const Spans& spans) {
  const size_t total = total_size(spans);
  const nb::object data = new_array(NPY_UINT8, {total}), offsets = new_array(NPY_INT64, {spans.all.size() + 1});
  {
    const ReleaseGilFor work(total);
    const BulkCopier copier(total);
    auto* offset = reinterpret_cast<int64_t*>(array_data(offsets));
    *offset = 0;
    for (const String& string : spans.all) {
      const Bytes span = string.bytes();
      copier.copy(array_data(data) + *offset, span);
      offset[1] = *offset + int64_t(span.size());
      ++offset;
    }
  }
  return nb::make_tuple(data, offsets);
}

bool are_utf8(const Spans& spans, bool allows_nul) {
  if (spans.is_known_utf8 && allows_nul) return true;
  const ReleaseGilFor work(total_size(spans));
  return std::all_of(spans.all.begin(), spans.all.end(), [&](const String& string) {
    const Bytes span = string.bytes();
    return is_utf8(span) && (allows_nul || as_text(span).find('\0') == std::string_view::npos);
  });
}

// In bytes, or in the characters of UTF-8.
nb::object lengths(const Spans& spans, bool is_text) {
  Vector<int64_t> found;
  {
    const ReleaseGilFor work(total_size(spans));
    for (const String& string : spans.all) {
      const Bytes span = string.bytes();
      const bool is_plain =
          !is_text || (string.is_short() ? !((string.head() | string.tail()) & 0x8080808080808080) : is_ascii(span));
      const auto begins_character = [](uint8_t byte) { return (byte & 0xc0) != 0x80; };
      found.push_back(is_plain ? std::ssize(span) : std::ranges::count_if(span, begins_character));
    }
  }
  return int64s_over(std::move(found));
}

nb::object unequal_rows(const Spans& spans, const Spans& others) {
  if (spans.all.size() != others.all.size()) throw nb::value_error("the columns differ in length");
  Vector<int64_t> rows;
  {
    const ReleaseGilFor work(total_size(spans));
    for (size_t row = 0; row < spans.all.size(); ++row) {
      const String &own = spans.all[row], &other = others.all[row];
      if (!own.has_words_of(other) && as_text(own.bytes()) != as_text(other.bytes())) rows.push_back(int64_t(row));
    }
  }
  return int64s_over(std::move(rows));
}

// Only one thread may use a tally.
void add_to(columns::Tally& tally, const Spans& spans) {
  const ReleaseGilFor work(16 * spans.all.size());
  tally.add(spans.all);
}

nb::list commonest(const columns::Tally& tally, size_t most) {
  nb::list found;
  for (const auto& [start, size, count, missed] : tally.commonest(most))
    found.append(nb::make_tuple(new_bytes(as_bytes(start)), size, count, missed));
  return found;
}

Spans heads(const Spans& spans, size_t count, size_t size) {
  Spans cut{{}, spans.owner};
  for (const String& string : std::span(spans.all).first(std::min(count, spans.all.size())))
    cut.all.push_back(String(string.bytes().first(std::min(string.bytes().size(), size))));
  return cut;
}

// The name of the dtype, each tensor's shape, and their values: bytes, or Spans if they are strings.
nb::tuple tensors(const Spans& spans, uint64_t max_size) {
  tfrecord::Tensors parsed;
  {
    const ReleaseGilFor work(total_size(spans));
    parsed = tfrecord::parse_tensors(spans.all, max_size);
  }
  Vector<uint8_t> numbers = parsed.numbers.take();
  const npy_intp size = npy_intp(numbers.size()), shape[] = {npy_intp(spans.all.size()), npy_intp(parsed.rank)};
  const nb::object values =
      parsed.dtype == "object" ? nb::cast(Spans{std::move(parsed.strings), spans.owner})
                               : array_over(numbers.release(), plain_dtype(uint8_t(columns::Dtype::UInt8)), {&size, 1});
  const nb::object shapes = array_over(parsed.shapes.release(), plain_dtype(message::kInt64), shape);
  return nb::make_tuple(name_to_str(parsed.dtype), shapes, values);
}

void init_from_bytes(Spans* self, nb::handle values) {
  Spans spans{{}, own(PySequence_Tuple(values.ptr()))};
  for (const nb::handle value : spans.owner) spans.all.push_back(String(bytes_of(nb::cast<nb::bytes>(value))));
  new (self) Spans(std::move(spans));
}

// The strings from each of `starts` to the same place in `ends`. `data` must never change.
Spans over(nb::handle data, nb::handle starts, nb::handle ends) {
  Spans spans{{}, own(PyMemoryView_FromObject(data.ptr()))};
  const Buffer buffer(spans.owner);
  const auto firsts = int64s_of(starts), lasts = int64s_of(ends);
  if (firsts.size() != lasts.size()) throw nb::value_error("each start needs an end");
  String* string = spans.all.extend(firsts.size());
  for (size_t index = 0; index < firsts.size(); ++index)
    *string++ = String(buffer.slice({uint64_t(firsts[index]), uint64_t(lasts[index])}));
  return spans;
}

Spans concatenated(const nb::list& parts) {
  Spans spans{{}, own(PySequence_Tuple(parts.ptr()))};
  for (const nb::handle part : spans.owner)
    for (const String& string : nb::cast<const Spans&>(part).all) spans.all.push_back(string);
  return spans;
}

Spans take(const Spans& from, nb::handle rows) {
  Spans spans{{}, from.owner, from.is_known_utf8};
  for (const int64_t row : int64s_of(rows)) {
    if (size_t(row) >= from.all.size()) throw nb::index_error("a row lies outside the column");
    spans.all.push_back(from.all[size_t(row)]);
  }
  return spans;
}

}  // namespace

void bind_spans(nb::module_& module) {
  nb::class_<Spans>(module, "Spans")
      .def("__init__", init_from_bytes)
      .def_static("over", over)
      .def_static("concatenated", concatenated)
      .def("take", take)
      .def("__len__", [](const Spans& spans) { return spans.all.size(); })
      .def_prop_ro("size", total_size)
      .def("to_list", to_list, "is_text"_a)
      .def("spread", spread, "is_text"_a, "count"_a, "rows"_a, "filler"_a.none())
      .def("split", split, "is_text"_a, "count"_a, "offsets"_a.none())
      .def("joined", joined)
      .def("are_utf8", are_utf8, "allows_nul"_a)
      .def("heads", heads)
      .def("lengths", lengths, "is_text"_a)
      .def("unequal_rows", unequal_rows)
      .def("tensors", tensors);
  nb::class_<columns::Tally>(module, "Tally")
      .def(nb::init<>())
      .def("add", add_to)
      .def("commonest", commonest)
      .def("__len__", &columns::Tally::size)
      .def_prop_ro("missed", &columns::Tally::missed);
}

}  // namespace bale::python
