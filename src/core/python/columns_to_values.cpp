// The steps from columns back to lists of Python values. Rows are an ascending int64 array, or None for all.
#include <cmath>

#include "python/columns.h"

namespace bale::python {
namespace {

// Values for some of `count` rows.
struct Part {
  Part(nb::handle rows, nb::handle list, size_t count) : values(items_of(nb::cast<nb::list>(list))) {
    if (!rows.is_none()) listed = int64s_of(rows);
    const bool is_inside = std::all_of(listed.begin(), listed.end(), [&](int64_t row) { return size_t(row) < count; });
    if (!is_inside || values.size() != (rows.is_none() ? count : listed.size()))
      throw nb::value_error("a column's rows do not match its values");
  }

  size_t row(size_t index) const { return listed.empty() ? index : size_t(listed[index]); }

  std::span<PyObject* const> values;
  std::span<const int64_t> listed;
};

// A list with the values of each (rows, values), and `filler` in the other rows.
nb::object scatter(size_t count, const nb::list& parts, nb::handle filler) {
  const nb::object list = new_list(count);
  PyObject** const items = PySequence_Fast_ITEMS(list.ptr());
  for (const nb::handle pair : parts) {
    const Part part(pair[0], pair[1], count);
    for (size_t index = 0; index < part.values.size(); ++index)
      Py_XSETREF(items[part.row(index)], Py_NewRef(part.values[index]));
  }
  fill_gaps(list, filler);
  return list;
}

// `count` lists, which share the items evenly unless there are offsets.
nb::object split_list(const nb::list& items, size_t count, nb::handle offsets) {
  const RowBounds bounds(count, offsets, items.size());
  const nb::object lists = new_list(count);
  const NoCollection paused;
  for (size_t row = 0; row < count; ++row)
    put(lists, row, own(PyList_GetSlice(items.ptr(), Py_ssize_t(bounds[row].start), Py_ssize_t(bounds[row].end))));
  return lists;
}

// `count` dicts from a (key, rows, values) for each field. `key_order` is None or as `Column::note_key` keeps it.
nb::object join_dicts(size_t count, const nb::list& fields, nb::handle key_order) {
  const NoCollection paused;
  std::vector<std::pair<nb::object, Part>> parts;
  size_t cells = 0;
  for (const nb::handle field : fields)
    cells += parts.emplace_back(field[0], Part(field[1], field[2], count)).second.values.size();
  const nb::object dicts = new_list(count);
  for (size_t row = 0; row < count; ++row) put(dicts, row, new_dict(cells / count));
  const std::span items = items_of(dicts);
  if (!key_order.is_none()) {
    std::vector<size_t> done(parts.size());
    for (const int64_t field : int64s_of(key_order)) {
      if (field < 0) continue;
      const auto& [key, part] = parts.at(size_t(field));
      const size_t index = done[size_t(field)]++;
      if (index < part.values.size()) put(items[part.row(index)], key, part.values[index]);
    }
    return dicts;
  }
  for (const auto& [key, part] : parts)
    for (size_t index = 0; index < part.values.size(); ++index) put(items[part.row(index)], key, part.values[index]);
  return dicts;
}

// The offsets of `count` rows, of which all but `rows` are empty. Those have `offsets`, or else one `length`.
nb::object spread_offsets(size_t count, nb::handle rows, nb::handle offsets, int64_t length) {
  const auto listed = int64s_of(rows), bounds = offsets.is_none() ? std::span<const int64_t>() : int64s_of(offsets);
  if (!offsets.is_none() && bounds.size() != listed.size() + 1) throw nb::value_error("each row needs an offset");
  Vector<int64_t> spread;
  std::fill_n(spread.extend(count + 1), count + 1, 0);
  for (size_t index = 0; index < listed.size(); ++index) {
    if (size_t(listed[index]) >= count) throw nb::value_error("a row lies outside the column");
    spread[size_t(listed[index]) + 1] = bounds.empty() ? length : bounds[index + 1] - bounds[index];
  }
  for (size_t row = 0; row < count; ++row) spread[row + 1] += spread[row];
  return int64s_over(std::move(spread));
}

// An array of `count` single numbers, with `values` at `rows` and the one number of `blank` elsewhere. NumPy would
// hand the GIL to another thread at each of its steps.
nb::object spread_numbers(size_t count, nb::handle rows, nb::handle values, nb::handle blank) {
  const auto listed = int64s_of(rows);
  const Buffer filler(blank);
  const size_t size = filler.bytes().size();
  PyArrayObject* const array = as_array(values);
  if (!PyArray_Check(values.ptr()) || !PyArray_ISCARRAY_RO(array) || size_t(PyArray_ITEMSIZE(array)) != size ||
      size_t(PyArray_SIZE(array)) != listed.size())
    throw nb::value_error("a column's rows do not match its values");
  const auto length = npy_intp(count);
  const nb::object spread = new_array(PyArray_DESCR(array), {&length, 1});
  const auto copy = [&](auto width) {
    uint8_t* const to = array_data(spread);
    const uint8_t *const from = array_data(values), *const usual = filler.bytes().data();
    for (size_t row = 0; row < count; ++row) std::memcpy(to + row * width, usual, width);
    for (size_t index = 0; index < listed.size(); ++index) {
      if (size_t(listed[index]) >= count) throw nb::value_error("a row lies outside the column");
      std::memcpy(to + size_t(listed[index]) * width, from + index * width, width);
    }
  };
  if (size == 4) copy(std::integral_constant<size_t, 4>());
  else if (size == 8) copy(std::integral_constant<size_t, 8>());
  else copy(size);
  return spread;
}

// Doubles as float32, whether any was rounded, and whether any of those is 2^24 or more in size, which includes all
// that overflow. Unlike NumPy, it keeps the GIL for a small column.
nb::tuple narrow_doubles(nb::handle doubles) {
  PyArrayObject* const array = as_array(doubles);
  if (!PyArray_Check(doubles.ptr()) || !PyArray_ISCARRAY_RO(array) || PyArray_TYPE(array) != NPY_DOUBLE)
    throw nb::type_error("expected a contiguous array of doubles");
  const nb::object dtype = own(reinterpret_cast<PyObject*>(PyArray_DescrFromType(NPY_FLOAT)));
  const nb::object floats =
      new_array(reinterpret_cast<PyArray_Descr*>(dtype.ptr()), {PyArray_DIMS(array), size_t(PyArray_NDIM(array))});
  const std::span from(reinterpret_cast<const double*>(array_data(doubles)), size_t(PyArray_SIZE(array)));
  auto* const to = reinterpret_cast<float*>(array_data(floats));
  bool is_rounded = false, is_large = false;
  {
    const ReleaseGilFor work(from.size_bytes() / 8);
    for (size_t index = 0; index < from.size(); ++index) to[index] = float(from[index]);
    for (size_t index = 0; index < from.size(); ++index) {
      const bool differs = std::islessgreater(double(to[index]), from[index]);
      is_rounded |= differs;
      is_large |= differs && std::abs(to[index]) >= 0x1p24F;
    }
  }
  return nb::make_tuple(floats, is_rounded, is_large);
}

}  // namespace

void bind_columns_to_values(nb::module_& module) {
  module.def("scatter", scatter, "count"_a, "parts"_a, "filler"_a.none());
  module.def("split_list", split_list, "items"_a, "count"_a, "offsets"_a.none());
  module.def("join_dicts", join_dicts, "count"_a, "fields"_a, "key_order"_a.none());
  module.def("spread_numbers", spread_numbers);
  module.def("narrow_doubles", narrow_doubles);
  module.def("spread_offsets", spread_offsets, "count"_a, "rows"_a, "offsets"_a.none(), "length"_a);
}

}  // namespace bale::python
