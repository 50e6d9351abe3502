// The arithmetic of views: shuffles, mixes and packed rows.
#include <algorithm>
#include <numeric>

#include "python/support.h"
#include "views/order.h"
#include "views/packing.h"

namespace bale::python {
namespace {

using views::Segment;

// Shuffling one position takes about as long as copying this many bytes.
constexpr size_t kBytesPerPosition = 128;

template <class Item>
std::span<Item> items_in(nb::handle array) {
  if (!PyArray_Check(array.ptr()) || !PyArray_IS_C_CONTIGUOUS(as_array(array)) || !PyArray_ISALIGNED(as_array(array)))
    throw nb::type_error("expected a contiguous array");
  return {reinterpret_cast<Item*>(array_data(array)), size_t(PyArray_NBYTES(as_array(array))) / sizeof(Item)};
}

std::span<const int64_t> all_below(nb::handle array, int64_t limit) {
  const auto numbers = int64s_of(array);
  if (std::ranges::any_of(numbers, [&](int64_t number) { return number < 0 || number >= limit; }))
    throw nb::index_error("the dataset has no such record");
  return numbers;
}

nb::object copy_of(std::span<const int64_t> numbers) {
  nb::object array = new_array(NPY_INT64, {numbers.size()});
  std::ranges::copy(numbers, items_in<int64_t>(array).begin());
  return array;
}

nb::object permuted(nb::handle positions, int64_t count, uint64_t key) {
  nb::object result = copy_of(all_below(positions, count));
  const auto numbers = items_in<int64_t>(result);
  const views::Permutation permutation(uint64_t(count), key);
  const ReleaseGilFor work(kBytesPerPosition * numbers.size());
  for (int64_t& number : numbers) number = int64_t(permutation(uint64_t(number)));
  return result;
}

nb::object shuffled_in_windows(nb::handle places, nb::handle start_array, nb::handle first_array, size_t per_window,
                               uint64_t key) {
  const auto starts = int64s_of(start_array), firsts = int64s_of(first_array);
  if (starts.size() != firsts.size() + 1 || starts[0] || !per_window) throw nb::value_error("the blocks make no sense");
  nb::object result = copy_of(all_below(places, starts.back()));
  const auto numbers = items_in<int64_t>(result);
  const ReleaseGilFor work(kBytesPerPosition * numbers.size());
  views::shuffle_in_windows(starts, firsts, per_window, key, numbers);
  return result;
}

// The sources, and the indices within them.
nb::object mix_turns(nb::handle position_array, nb::handle part_array, nb::handle whole_array) {
  const auto positions = int64s_of(position_array), parts = int64s_of(part_array), wholes = int64s_of(whole_array);
  if (parts.size() != wholes.size() || std::ranges::count(wholes, 0)) throw nb::value_error("the shares make no sense");
  const nb::object sources = copy_of(positions), indices = copy_of(positions);
  const auto source_of = items_in<int64_t>(sources), index_of = items_in<int64_t>(indices);
  for (size_t at = 0; at < positions.size(); ++at) {
    const auto [source, index] = views::turn_at(uint64_t(positions[at]), parts, wholes);
    source_of[at] = int64_t(source);
    index_of[at] = int64_t(index);
  }
  return nb::make_tuple(sources, indices);
}

nb::object seed_words(uint64_t key, nb::handle position_array) {
  const auto positions = int64s_of(position_array);
  nb::object result = new_array(NPY_UINT64, {positions.size(), 4});
  auto words = items_in<uint64_t>(result).begin();
  for (const int64_t position : positions)
    words = std::ranges::copy(views::seed_words(key, uint64_t(position)), words).out;
  return result;
}

views::Fitted fitted_of(nb::handle lengths, nb::handle first_rows, nb::handle nexts, int64_t length) {
  const views::Fitted plan{items_in<uint32_t>(lengths), items_in<int64_t>(first_rows), items_in<uint16_t>(nexts),
                           length};
  if (length < 1 || plan.first_rows.size() != plan.lengths.size() + 1 || plan.nexts.size() != plan.lengths.size())
    throw nb::value_error("the plan's arrays do not match");
  return plan;
}

nb::object plan_fit(nb::handle lengths, nb::handle first_rows, nb::handle nexts, int64_t length) {
  const views::Fitted plan = fitted_of(lengths, first_rows, nexts, length);
  std::vector<int64_t> groups;
  {
    const ReleaseGil released;
    groups = plan.plan();
  }
  return copy_of(groups);
}

template <class Add>
nb::object segments_of(std::span<const int64_t> rows, Add&& add) {
  std::vector<Segment> segments;
  {
    // A row takes about as long as copying 512 bytes.
    const ReleaseGilFor work(512 * rows.size());
    for (size_t slot = 0; slot < rows.size(); ++slot) add(rows[slot], int64_t(slot), segments);
  }
  nb::object array = new_array(NPY_INT64, {segments.size(), 4});
  std::ranges::copy(segments, items_in<Segment>(array).begin());
  return array;
}

nb::object joined_segments(nb::handle rows, nb::handle offset_array, int64_t length) {
  const auto offsets = int64s_of(offset_array);
  if (length < 1 || offsets.empty() || offsets[0]) throw nb::value_error("the offsets make no sense");
  return segments_of(all_below(rows, (offsets.back() + length - 1) / length), [&](int64_t row, int64_t slot, auto& to) {
    views::add_joined_segments(offsets, length, row, slot, to);
  });
}

nb::object fitted_segments(nb::handle rows, nb::handle lengths, nb::handle first_rows, nb::handle nexts,
                           int64_t length) {
  const views::Fitted plan = fitted_of(lengths, first_rows, nexts, length);
  return segments_of(all_below(rows, plan.first_rows.back()),
                     [&](int64_t row, int64_t slot, auto& to) { plan.add_segments(row, slot, to); });
}

// Calls `put` with each segment, its place among all cells, and its number in its row. `pad` gets the other cells.
template <class Put, class Pad>
void lay_out(std::span<const Segment> segments, size_t count, size_t length, Put&& put, Pad&& pad) {
  const ReleaseGilFor work(count * length);
  auto segment = segments.begin();
  for (size_t slot = 0; slot < count; ++slot) {
    size_t place = slot * length;
    const size_t end = place + length;
    for (int32_t number = 1; segment != segments.end() && size_t(segment->slot) == slot; ++segment, ++number) {
      if (size_t(segment->size) > end - place) throw nb::value_error("the segments overfill a row");
      put(*segment, place, number);
      place += size_t(segment->size);
    }
    pad(place, end - place);
  }
}

// The segments' numbers, and the positions within them.
nb::object packed_marks(nb::handle segments, size_t count, size_t length) {
  const nb::object id_array = new_array(NPY_INT32, {count, length}),
                   position_array = new_array(NPY_INT32, {count, length});
  int32_t *const ids = items_in<int32_t>(id_array).data(), *const positions = items_in<int32_t>(position_array).data();
  lay_out(
      items_in<Segment>(segments), count, length,
      [&](const Segment& segment, size_t place, int32_t number) {
        std::fill_n(ids + place, segment.size, number);
        std::iota(positions + place, positions + place + segment.size, 0);
      },
      [&](size_t place, size_t size) {
        std::fill_n(ids + place, size, 0);
        std::fill_n(positions + place, size, 0);
      });
  return nb::make_tuple(id_array, position_array);
}

// The rows' bytes. `offsets` cuts `values` into the documents, of which a segment may take one token more: the `eos`.
nb::object packed_values(nb::handle segments, size_t count, size_t length, nb::handle value_array,
                         nb::handle offset_array, const nb::bytes& eos, const nb::bytes& pad) {
  const auto values = items_in<const uint8_t>(value_array);
  const auto offsets = int64s_of(offset_array);
  const size_t width = pad.size();
  if (eos.size() != width || !width) throw nb::value_error("eos and pad must be one token each");
  nb::object result = new_array(NPY_UINT8, {count, length, width});
  uint8_t* const cells = array_data(result);
  const auto eos_bytes = bytes_of(eos), pad_bytes = bytes_of(pad);
  lay_out(
      items_in<Segment>(segments), count, length,
      [&](const Segment& segment, size_t place, int32_t) {
        if (size_t(segment.document) + 1 >= offsets.size()) throw nb::index_error("a segment has no document");
        const auto first = size_t(offsets[size_t(segment.document)] + segment.start);
        const auto end = size_t(offsets[size_t(segment.document) + 1]), size = size_t(segment.size);
        if (first > end || end > values.size() / width || size > end - first + 1)
          throw nb::index_error("a segment leaves its document");
        const size_t stored = std::min(size, end - first);
        std::copy_n(values.data() + first * width, stored * width, cells + place * width);
        if (stored < size) std::ranges::copy(eos_bytes, cells + (place + stored) * width);
      },
      [&](size_t place, size_t size) {
        for (; size; --size) std::ranges::copy(pad_bytes, cells + place++ * width);
      });
  return result;
}

}  // namespace

void bind_views(nb::module_& module) {
  module.def("permuted", permuted);
  module.def("shuffled_in_windows", shuffled_in_windows);
  module.def("mix_turns", mix_turns);
  module.def("seed_words", seed_words);
  module.def("plan_fit", plan_fit);
  module.def("joined_segments", joined_segments);
  module.def("fitted_segments", fitted_segments);
  module.def("packed_marks", packed_marks);
  module.def("packed_values", packed_values);
}

}  // namespace bale::python
