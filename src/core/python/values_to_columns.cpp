// The steps from a list of Python values to columns. bale/columns/model.py takes them one level at a time.
#include "python/support.h"

namespace bale::python {
namespace {

// Some of a list's rows, and a value for each.
struct Group {
  nb::object key;
  nb::list values = {};
  Vector<int64_t> rows = {};
  // The group that followed this one last time.
  Group* next = nullptr;

  void add(size_t row, PyObject* value) {
    check(PyList_Append(values.ptr(), value));
    rows.push_back(int64_t(row));
  }
};

class Groups {
 public:
  Group& find(PyObject* key) {
    if (PyObject* const index = PyDict_GetItemWithError(indices_.ptr(), key)) return all_[PyLong_AsSize_t(index)];
    if (PyErr_Occurred()) throw nb::python_error();
    put(indices_, key, nb::int_(all_.size()));
    return all_.emplace_back(Group{nb::borrow(key)});
  }

  // Each group's key, rows and values. Its rows are None if it has all `count`.
  nb::list to_python(size_t count) {
    nb::list found;
    for (Group& group : all_) {
      const nb::object rows = group.rows.size() == count ? nb::none() : int64s_over(std::move(group.rows));
      found.append(nb::make_tuple(group.key, rows, group.values));
    }
    return found;
  }

 private:
  nb::dict indices_;
  std::deque<Group> all_;
};

nb::list group_by_type(const nb::list& values) {
  const std::span items = items_of(values);
  const auto is_like_first = [&](PyObject* item) { return Py_TYPE(item) == Py_TYPE(items[0]); };
  if (!items.empty() && std::all_of(items.begin(), items.end(), is_like_first)) {
    nb::list found;
    found.append(nb::make_tuple(nb::handle(items[0]).type(), nb::none(), values));
    return found;
  }
  Groups groups;
  Group* last = nullptr;
  for (size_t row = 0; row < values.size(); ++row) {
    const nb::object value = values[row];
    if (!last || !value.type().is(last->key)) last = &groups.find(value.type().ptr());
    last->add(row, value.ptr());
  }
  return groups.to_python(values.size());
}

nb::list group_by_key(const nb::list& dicts) {
  Groups groups;
  Group start;
  for (size_t row = 0; row < dicts.size(); ++row) {
    const nb::dict dict = nb::cast<nb::dict>(dicts[row]);
    Group* last = &start;
    PyObject *key = nullptr, *value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(dict.ptr(), &position, &key, &value);) {
      const nb::object held_key = nb::borrow(key), held_value = nb::borrow(value);  // Hashing may run any code.
      if (!last->next || last->next->key.ptr() != key) last->next = &groups.find(key);
      last = last->next;
      if (last->rows.empty() || size_t(last->rows.back()) != row) last->add(row, value);
    }
  }
  return groups.to_python(dicts.size());
}

// The array of a list or tuple of exactly ints or exactly floats, or None. NumPy takes three times as long.
template <class Number>
nb::object array_of_list(nb::handle list) {
  if (!PyList_CheckExact(list.ptr()) && !PyTuple_CheckExact(list.ptr())) return nb::none();
  constexpr bool kIsFloat = std::is_same_v<Number, double>;
  const size_t size = items_of(list).size();
  nb::object array = new_array(kIsFloat ? NPY_FLOAT64 : NPY_INT64, {size});
  if (size != items_of(list).size()) return nb::none();
  auto* to = reinterpret_cast<Number*>(array_data(array));
  for (PyObject* const item : items_of(list)) {
    int overflow = 0;
    if (!Py_IS_TYPE(item, kIsFloat ? &PyFloat_Type : &PyLong_Type)) return nb::none();
    if constexpr (kIsFloat) *to++ = PyFloat_AS_DOUBLE(item);
    else *to++ = PyLong_AsLongLongAndOverflow(item, &overflow);
    if (overflow) return nb::none();
  }
  return array;
}

// A row with the shape of each array, or None unless all have one dtype and rank.
nb::object shapes_of(const nb::list& arrays) {
  Vector<int64_t> shapes;
  const std::span items = items_of(arrays);
  for (PyObject* const item : items) {
    if (!PyArray_Check(item)) throw nb::type_error("expected arrays");
    PyArrayObject *const array = as_array(item), *const first = as_array(items[0]);
    const int rank = PyArray_NDIM(array);
    if (rank != PyArray_NDIM(first) || !PyArray_EquivTypes(PyArray_DESCR(array), PyArray_DESCR(first)))
      return nb::none();
    std::copy_n(PyArray_DIMS(array), rank, shapes.extend(size_t(rank)));
  }
  const size_t rank = items.empty() ? 0 : shapes.size() / items.size();
  return int64s_over(std::move(shapes)).attr("reshape")(items.size(), rank);
}

}  // namespace

void bind_values_to_columns(nb::module_& module) {
  module.def("group_by_type", group_by_type);
  module.def("group_by_key", group_by_key);
  module.def("array_of_ints", array_of_list<int64_t>);
  module.def("array_of_floats", array_of_list<double>);
  module.def("shapes_of", shapes_of);
}

}  // namespace bale::python
