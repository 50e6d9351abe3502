// Finding the frames of many rows at once, in index arrays that belong to the shards.
#include <algorithm>

#include "python/support.h"

namespace bale::python {
namespace {

// The GIL guards it.
class FrameIndex {
 public:
  void add(int64_t first_row, int64_t file, int64_t first_number, nb::handle bounds, uint64_t before, uint64_t after) {
    const auto numbers = int64s_of(bounds);
    const bool has_pairs = PyArray_NDIM(as_array(bounds)) == 2;
    if (numbers.size() < 2) return;
    const size_t count = has_pairs ? extents_of(bounds).size() : numbers.size() - 1;
    tables_.push_back(
        {first_row, file, first_number, count, numbers.data(), has_pairs ? 2u : 1u, before, after, nb::borrow(bounds)});
  }

  nb::tuple locate(nb::handle row_array) {
    const auto rows = int64s_of(row_array);
    const size_t count = rows.size();
    const nb::object files = new_array(NPY_INT64, {count}), numbers = new_array(NPY_INT64, {count});
    const nb::object places = new_array(NPY_INT64, {count, 2});
    sort_in_new_tables();
    // The GIL guards the list of tables. Their bounds never change, and reading those mostly waits for memory.
    std::vector<Found> all_found(count);
    std::ranges::transform(rows, all_found.begin(), [&](int64_t row) { return find(row); });
    bool has_all = true;
    {
      const ReleaseGilFor work(kBytesPerRow * count);
      for (size_t at = 0; at < count; ++at) {
        const Found& found = all_found[at];
        has_all &= found.file >= 0;
        store(array_data(files) + at * sizeof found.file, found.file);
        store(array_data(places) + at * sizeof(Extent), found.place());
        store(array_data(numbers) + at * sizeof found.number, found.number);
      }
    }
    return nb::make_tuple(has_all, files, places, numbers);
  }

 private:
  // Looking up one row takes about as long as copying this many bytes.
  static constexpr size_t kBytesPerRow = 64;

  // The frames of consecutive rows of one file.
  struct Table {
    int64_t first_row, file, first_number;
    size_t count;
    // Row i lies from `bounds[i * stride]` to the number after that, widened by the margins.
    const int64_t* bounds;
    size_t stride;
    uint64_t before, after;
    nb::object owner;
  };

  struct Found {
    int64_t file = -1, number = 0;
    const int64_t* bounds = nullptr;
    uint64_t before = 0, after = 0;

    Extent place() const {
      return bounds ? Extent{uint64_t(bounds[0]) - before, uint64_t(bounds[1]) + after} : Extent{};
    }
  };

  void sort_in_new_tables() {
    if (first_rows_.size() == tables_.size()) return;
    const auto first_new = tables_.begin() + ptrdiff_t(first_rows_.size());
    std::ranges::sort(first_new, tables_.end(), {}, &Table::first_row);
    std::ranges::inplace_merge(tables_, first_new, {}, &Table::first_row);
    first_rows_.resize(tables_.size());
    std::ranges::transform(tables_, first_rows_.begin(), &Table::first_row);
  }

  Found find(int64_t row) const {
    if (first_rows_.empty()) return {};
    // Rows come in random order, so the search avoids branches.
    size_t low = 0;
    for (size_t left = first_rows_.size(); left > 1; left -= left / 2)
      low += first_rows_[low + left / 2] <= row ? left / 2 : 0;
    const Table& table = tables_[low];
    const uint64_t index = uint64_t(row) - uint64_t(table.first_row);
    if (index >= table.count) return {};
    return {table.file, table.first_number + int64_t(index), table.bounds + index * table.stride, table.before,
            table.after};
  }

  std::vector<Table> tables_;
  // Of the tables that are in order, which come first.
  std::vector<int64_t> first_rows_;
};

}  // namespace

void bind_frame_index(nb::module_& module) {
  nb::class_<FrameIndex>(module, "FrameIndex")
      .def(nb::init<>())
      .def("add", &FrameIndex::add)
      .def("locate", &FrameIndex::locate);
}

}  // namespace bale::python
