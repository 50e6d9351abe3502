// Python objects into Examples. The common types are read in place. Any other value goes to the Python function
// `simplify(value, path)`, which returns one of those types or raises.
#include <cmath>
#include <functional>
#include <unordered_set>

#include "formats/tfrecord/example_builder.h"
#include "python/columns.h"

namespace bale::python {
namespace {

using namespace tfrecord;

// The kind of an array that can be read in place, or None.
Kind kind_of_array(nb::handle value) {
  PyArrayObject* const array = as_array(value);
  if (!PyArray_CheckExact(value.ptr()) || !PyArray_ISCARRAY_RO(array)) return Kind::None;
  if (PyArray_TYPE(array) == NPY_FLOAT32) return Kind::Float;
  return PyArray_ISSIGNED(array) && PyArray_ITEMSIZE(array) == 8 ? Kind::Int64 : Kind::None;
}

// Whether float32 would change a double in the range where only doubles tell all integers apart. `simplify` refuses it.
bool loses_whole_digits(double value) {
  return std::abs(value) > 0x1p24 && std::abs(value) < 0x1p53 && float(value) != value;
}

Bytes string_of(PyObject* value) {
  if (PyBytes_Check(value)) return bytes_of(value);
  Py_ssize_t size;
  if (const char* text = PyUnicode_AsUTF8AndSize(value, &size)) return as_bytes({text, size_t(size)});
  PyErr_Clear();
  fail(Fault::Schema, "the text holds a lone surrogate, which UTF-8 cannot encode");
}

// One field of many rows. What it points to belongs to the caller.
struct Source {
  std::string_view key;
  Kind kind;
  const uint8_t* numbers = nullptr;
  std::span<const columns::String> strings{};
  nb::handle objects{};
  std::span<const int64_t> offsets{};
  std::optional<std::span<const int64_t>> rows{};
  // How many of `rows` have been used.
  size_t next = 0;
};

class ExampleEncoder {
 public:
  // Messages call the format `title`. `narrowed(path)` is told of each field in which a double lost precision.
  ExampleEncoder(const char* title, nb::object simplify, nb::object narrowed)
      : title_(title), simplify_(std::move(simplify)), narrowed_(std::move(narrowed)) {}

  nb::object example(nb::dict features) {
    const Cleanup cleanup{*this};
    add_dict(features, {}, 0);
    return payload();
  }

  // `feature_lists` maps each name to a list of steps.
  nb::object sequence_example(nb::dict context, nb::dict feature_lists) {
    const Cleanup cleanup{*this};
    section_ = "context/";
    add_dict(context, {}, 0);
    section_ = "feature_lists/";
    builder_.begin_feature_lists();
    for (const auto [name, steps] : feature_lists) {
      const std::string_view key = key_of(name, {});
      builder_.begin_entry(key);
      for (const nb::handle step : steps) {
        if (step.is_none()) builder_.add_kindless();
        else if (!add_if_simple(step, key, false) && !add_if_simple(simplified(step, key), key, false))
          refuse(key, "a step of a feature list cannot be a dict");
      }
    }
    return payload();
  }

  // Each column is (name, values, offsets, rows). `values` is a flat array that can be read in place, Spans, or a list
  // with a Python value for each row. Without `offsets` a row has one value, and without `rows` none is absent.
  nb::object rows(nb::list columns, size_t count) {
    std::vector<nb::object> names;
    std::vector<Source> sources;
    for (const nb::handle column : columns) sources.push_back(source_of(column, count, names));
    const bool needs_python = std::ranges::any_of(sources, [](const Source& source) { return bool(source.objects); });
    const auto in_order = [](const Source& left, const Source& right) { return comes_before(left.key, right.key); };
    if (!needs_python) std::ranges::sort(sources, in_order);
    const bool is_sorted = !needs_python && std::ranges::adjacent_find(sources, std::not_fn(in_order)) == sources.end();
    nb::object payloads = new_list(count);
    for (size_t row = 0; row < count; check(PyErr_CheckSignals())) {
      if (is_sorted) row = add_payloads(sources, row, payloads);
      if (row == count) break;
      const Cleanup cleanup{*this};
      for (Source& source : sources) {
        if (source.objects) add_field(source.key, nb::object(source.objects[row]), 0);
        else add_row(source, row);
      }
      put(payloads, row++, payload());
    }
    return payloads;
  }

 private:
  // Lets go of the caller's objects whether or not a record is accepted.
  struct Cleanup {
    ExampleEncoder& encoder;
    ~Cleanup() {
      encoder.builder_.clear();
      encoder.keep_.clear();
      for (const auto& [name, value] : encoder.items_) {
        Py_DECREF(name);
        Py_DECREF(value);
      }
      encoder.items_.clear();
      encoder.joined_keys_.clear();
      encoder.section_ = "";
    }
  };

  static Source source_of(nb::handle column, size_t count, std::vector<nb::object>& names) {
    const nb::object values = column[1], offsets = column[2], rows = column[3];
    Source source{str_to_name(nb::cast<nb::str>(column[0]), names), kind_of_array(values)};
    if (nb::isinstance<Spans>(values)) {
      source.kind = Kind::Bytes;
      source.strings = nb::cast<const Spans&>(values).all;
    } else if (source.kind == Kind::None) {
      source.objects = values;
      return source;
    } else {
      source.numbers = array_data(values);
    }
    const size_t size = source.numbers ? size_t(PyArray_SIZE(as_array(values))) : source.strings.size();
    if (!rows.is_none()) source.rows = int64s_of(rows);
    const size_t present = source.rows ? source.rows->size() : count;
    if (!offsets.is_none()) source.offsets = int64s_of(offsets);
    const auto& bounds = source.offsets;
    const bool fits = offsets.is_none() ? size == present
                                        : bounds.size() == present + 1 && bounds.front() >= 0 &&
                                              std::ranges::is_sorted(bounds) && size_t(bounds.back()) <= size;
    if (!fits) throw nb::value_error("a column's rows do not match its values");
    return source;
  }

  [[gnu::always_inline]] void add_row(Source& source, size_t row) {
    size_t index = row;
    if (source.rows) {
      // A row that proved too large is added a second time.
      if (source.next && size_t((*source.rows)[source.next - 1]) == row) --source.next;
      if (source.next == source.rows->size() || size_t((*source.rows)[source.next]) != row) return;
      index = source.next++;
    }
    const size_t first = source.offsets.empty() ? index : size_t(source.offsets[index]);
    const size_t count = source.offsets.empty() ? 1 : size_t(source.offsets[index + 1]) - first;
    // The processor does not follow dozens of columns at once by itself.
    if (source.numbers) __builtin_prefetch(source.numbers + (source.kind == Kind::Float ? 4 : 8) * first + 128);
    if (count == 1 && source.kind == Kind::Float) {
      builder_.add_number_entry(source.key, Kind::Float, load<uint32_t>(source.numbers + 4 * first), 4);
      return;
    }
    if (count == 1 && source.kind == Kind::Int64 && add_if_small(source.key, load<int64_t>(source.numbers + 8 * first)))
      return;
    builder_.begin_entry(source.key);
    if (source.kind == Kind::Float) {
      builder_.add_floats({source.numbers + 4 * first, 4 * count});
    } else if (source.kind == Kind::Int64) {
      builder_.add_int64s({reinterpret_cast<const int64_t*>(source.numbers) + first, count});
    } else {
      builder_.add_bytes_list();
      for (const columns::String& string : source.strings.subspan(first, count)) builder_.append_bytes(string.bytes());
    }
  }

  // Encodes rows from `row` on without the GIL, until one does not fit the buffer. Returns the number of that one.
  size_t add_payloads(std::span<Source> sources, size_t row, nb::handle payloads) {
    constexpr size_t kBufferSize = 1 << 20, kLargestCopied = 1 << 15;
    if (!buffer_) buffer_.reset(new uint8_t[kBufferSize]);
    const auto count = size_t(PyList_GET_SIZE(payloads.ptr()));
    std::vector<size_t> ends{0};
    const Cleanup cleanup{*this};
    if (last_size_ <= kLargestCopied) {
      const ReleaseGilFor work(64 * sources.size() * (count - row));
      for (size_t at = row; at < count; ++at) {
        builder_.clear();
        for (Source& source : sources) add_row(source, at);
        last_size_ = builder_.finish_sorted();
        if (last_size_ > std::min(kLargestCopied, kBufferSize - ends.back())) break;
        builder_.write(buffer_.get() + ends.back());
        ends.push_back(ends.back() + last_size_);
      }
    }
    for (size_t at = 1; at < ends.size(); ++at)
      put(payloads, row++, new_bytes(Bytes(buffer_.get() + ends[at - 1], buffer_.get() + ends[at])));
    return row;
  }

  nb::object payload() {
    nb::object bytes = new_bytes(last_size_ = builder_.finish());
    builder_.write(bytes_data(bytes));
    return bytes;
  }

  std::string path_of(std::string_view key) const { return std::string(section_).append(key); }

  [[noreturn]] void refuse(std::string_view key, const std::string& cause) const {
    Error error(Fault::Schema, cause);
    error.field = path_of(key);
    throw error;
  }

  nb::object simplified(nb::handle value, std::string_view key) const {
    return call(simplify_, value, name_to_str(path_of(key)));
  }

  std::string_view key_of(nb::handle name, std::optional<std::string_view> parent) {
    if (!PyUnicode_Check(name.ptr()))
      refuse(parent.value_or(""), title_ + " names must be text, not " + nb::repr(name).c_str());
    keep_.push_back(nb::borrow(name));
    const std::string_view key = str_to_name(name, keep_);
    return parent ? joined_keys_.emplace_back(*parent).append("/").append(key) : key;
  }

  void add_dict(nb::handle dict, std::optional<std::string_view> parent, int depth) {
    if (depth >= kMaxDepth) fail(Fault::Limit, "the record nests more than 100 levels deep, or contains itself");
    // A record's values are often scattered over the heap. Asking for all at once overlaps the cache misses.
    PyObject *name, *value;
    const size_t first = items_.size();
    for (Py_ssize_t position = 0; PyDict_Next(dict.ptr(), &position, &name, &value);) {
      __builtin_prefetch(value);
      items_.emplace_back(name, value);
    }
    const size_t end = items_.size();
    for (size_t at = first; at < end; ++at) {
      Py_INCREF(items_[at].first);
      Py_INCREF(items_[at].second);
    }
    for (size_t at = first; at < end; ++at) {
      const auto [key, item] = items_[at];
      const bool is_plain = !parent && PyUnicode_CheckExact(key);
      add_field(is_plain ? str_to_name(key, keep_) : key_of(key, parent), item, depth);
    }
  }

  bool add_if_one_number(std::string_view key, PyObject* value) {
    if (PyLong_CheckExact(value)) {
      int overflow;
      return add_if_small(key, PyLong_AsLongLongAndOverflow(value, &overflow));
    }
    if (!PyFloat_CheckExact(value)) return false;
    const auto narrow = float(PyFloat_AS_DOUBLE(value));
    if (narrow != PyFloat_AS_DOUBLE(value)) return false;
    builder_.add_number_entry(key, Kind::Float, std::bit_cast<uint32_t>(narrow), 4);
    return true;
  }

  bool add_if_small(std::string_view key, int64_t integer) {
    const auto value = uint64_t(integer);
    if (value >> 56) return false;
    builder_.add_number_entry(key, Kind::Int64, varint_word(value), varint_size(value));
    return true;
  }

  void add_field(std::string_view key, nb::handle given, int depth) {
    if (add_if_one_number(key, given.ptr()) || given.is_none() || add_if_simple(given, key, true)) return;
    nb::object value = nb::borrow(given);
    if (!PyDict_CheckExact(value.ptr())) {
      value = simplified(value, key);
      if (add_if_simple(value, key, true)) return;
    }
    if (nb::cast<nb::dict>(value).size() == 0) refuse(key, title_ + " cannot hold an empty dict. Drop the field");
    add_dict(value, key, depth + 1);
  }

  void add_numbers(nb::handle array, Kind kind, size_t first, size_t count) {
    if (kind == Kind::Float) builder_.add_floats({array_data(array) + 4 * first, 4 * count});
    else builder_.add_int64s({reinterpret_cast<const int64_t*>(array_data(array)) + first, count});
  }

  int64_t integer_of(PyObject* value) const {
    int overflow;
    const int64_t integer = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow) fail(Fault::Schema, title_ + " cannot hold an integer beyond int64");
    return integer;
  }

  float float_of(PyObject* value, std::string_view key) {
    const double wide = PyFloat_AS_DOUBLE(value);
    const float narrow = float(wide);
    if (narrow == wide || std::isnan(wide)) return narrow;
    if (std::isinf(narrow)) fail(Fault::Schema, title_ + " cannot hold a number beyond the range of float32");
    if (std::string path = path_of(key); !reported_.contains(path)) {
      call(narrowed_, name_to_str(path));
      reported_.insert(std::move(path));
    }
    return narrow;
  }

  // Adds nothing and returns false unless the value can be read in place.
  bool add_if_simple(nb::handle handle, std::string_view key, bool begins_entry) try {
    PyObject* const value = handle.ptr();
    const auto begin = [&] {
      if (begins_entry) builder_.begin_entry(key);
    };
    if (PyLong_Check(value)) {
      const int64_t integer = integer_of(value);
      begin();
      builder_.add_int64s({&integer, 1});
    } else if (PyFloat_CheckExact(value) && !loses_whole_digits(PyFloat_AS_DOUBLE(value))) {
      begin();
      builder_.add_float(float_of(value, key));
    } else if (const Kind kind = kind_of_array(handle); kind != Kind::None) {
      keep_.push_back(nb::borrow(handle));
      begin();
      add_numbers(handle, kind, 0, size_t(PyArray_SIZE(as_array(handle))));
    } else if (PyList_CheckExact(value) || PyTuple_CheckExact(value)) {
      const std::span items(PySequence_Fast_ITEMS(value), size_t(PySequence_Fast_GET_SIZE(value)));
      const auto all = [&](auto is) { return std::all_of(items.begin(), items.end(), is); };
      if (all([](PyObject* item) { return PyBytes_Check(item) || PyUnicode_Check(item); })) {
        begin();
        add_strings(items);
      } else if (all([](PyObject* item) { return PyLong_Check(item); })) {
        integers_.clear();
        for (PyObject* const item : items) integers_.push_back(integer_of(item));
        begin();
        builder_.add_int64s(integers_);
      } else {
        return false;
      }
    } else if (PyBytes_Check(value) || PyUnicode_Check(value)) {
      begin();
      add_strings({&value, 1});
    } else {
      return false;
    }
    return true;
  } catch (const Error& error) {
    refuse(key, error.what());
  }

  void add_strings(std::span<PyObject* const> items) {
    builder_.add_bytes_list();
    for (PyObject* const item : items) {
      keep_.push_back(nb::borrow(item));
      builder_.append_bytes(string_of(item));
    }
  }

  std::string title_;
  nb::object simplify_, narrowed_;
  std::unordered_set<std::string> reported_;
  ExampleBuilder builder_;
  std::string_view section_;
  // The builder points into these until the payload is written.
  std::vector<nb::object> keep_;
  std::vector<std::pair<PyObject*, PyObject*>> items_;
  std::deque<std::string> joined_keys_;
  std::vector<int64_t> integers_;
  std::unique_ptr<uint8_t[]> buffer_;
  // After a large payload the next is likely to be large too, and is written straight into its bytes.
  size_t last_size_ = 0;
};

}  // namespace

void bind_example_encoder(nb::module_& module) {
  nb::class_<ExampleEncoder>(module, "ExampleEncoder")
      .def(nb::init<const char*, nb::object, nb::object>())
      .def("example", &ExampleEncoder::example)
      .def("sequence_example", &ExampleEncoder::sequence_example)
      .def("rows", &ExampleEncoder::rows);
}

}  // namespace bale::python
