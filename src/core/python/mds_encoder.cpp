// A record as MDS stores it: a u32 size for each column that has no fixed one, and then all values.
#include <nanobind/stl/string_view.h>

#include <bit>

#include "python/support.h"

namespace bale::python {
namespace {

class MdsEncoder {
 public:
  // Each column is its name, its encoding, its writer, whether its size varies, and the dtype of its arrays or None.
  // A writer gets `missing` for an absent field, and returns None for a value that it cannot hold.
  MdsEncoder(const nb::list& columns, nb::object missing) : missing_(std::move(missing)) {
    for (const nb::handle column : columns) {
      const auto encoding = nb::cast<std::string_view>(column[1]);
      const bool is_varying = nb::cast<bool>(column[3]);
      Kind kind = is_varying && !column[4].is_none() ? Kind::Array : Kind::Other;
      if (encoding == "str") kind = Kind::Text;
      if (encoding == "int") kind = Kind::Int;
      if (encoding == "float64") kind = Kind::Float;
      columns_.push_back({column[0], column[2], column[4], kind, is_varying});
      header_size_ += is_varying ? sizeof(uint32_t) : 0;
    }
  }

  // None if the record does not fit the columns as it is.
  nb::object encode(nb::handle record) const {
    std::vector<Value> values(columns_.size());
    size_t size = header_size_, found = 0;
    for (size_t at = 0; at < values.size(); ++at) {
      PyObject* const field = PyDict_GetItem(record.ptr(), columns_[at].name.ptr());
      found += field != nullptr;
      Value& value = values[at];
      value.owner = nb::borrow(field ? field : missing_.ptr());
      if (!fill_common(columns_[at], value)) {
        value.owner = call(columns_[at].write, value.owner);
        if (value.owner.is_none()) return nb::none();
        value.body = bytes_of(nb::cast<nb::bytes>(value.owner));
      }
      size += value.head_size + value.body.size();
    }
    if (found != nb::len(record)) return nb::none();
    if (size > UINT32_MAX) fail(Fault::Limit, "a record of MDS must stay under 4 GiB");
    nb::object payload = new_bytes(size);
    uint8_t *header = bytes_data(payload), *to = header + header_size_;
    for (size_t at = 0; at < values.size(); ++at) {
      const Value& value = values[at];
      if (columns_[at].is_varying) {
        store(header, uint32_t(value.head_size + value.body.size()));
        header += sizeof(uint32_t);
      }
      to = copy_bytes(copy_bytes(to, Bytes(value.head).first(value.head_size)), value.body);
    }
    return payload;
  }

 private:
  enum class Kind : uint8_t { Other, Text, Int, Float, Array };
  static constexpr int kMostAxes = 3;

  struct Column {
    nb::object name, write, dtype;
    Kind kind;
    bool is_varying;
  };

  struct Value {
    nb::object owner;
    std::array<uint8_t, 1 + sizeof(uint64_t) * kMostAxes> head;
    size_t head_size = 0;
    Bytes body;
  };

  // Spares the commonest values the call of their writer.
  static bool fill_common(const Column& column, Value& value) {
    PyObject* const object = value.owner.ptr();
    int overflow = 0;
    switch (column.kind) {
      case Kind::Text:
        if (!PyUnicode_CheckExact(object) || !PyUnicode_IS_COMPACT_ASCII(object)) return false;
        value.body = as_bytes(ascii_of(object));
        return true;
      case Kind::Int:
        if (!PyLong_CheckExact(object)) return false;
        store(value.head.data(), int64_t(PyLong_AsLongLongAndOverflow(object, &overflow)));
        value.head_size = overflow ? 0 : sizeof(int64_t);
        return !overflow;
      case Kind::Float:
        if (!PyFloat_Check(object)) return false;
        store(value.head.data(), PyFloat_AS_DOUBLE(object));
        value.head_size = sizeof(double);
        return true;
      case Kind::Array: return PyArray_CheckExact(object) && fill_array(as_array(object), column, value);
      default: return false;
    }
  }

  // The shape is a byte of the rank and the axes' width, and then the axes.
  static bool fill_array(PyArrayObject* array, const Column& column, Value& value) {
    const auto shape = std::span(PyArray_DIMS(array), size_t(PyArray_NDIM(array)));
    if (shape.empty() || shape.size() > kMostAxes || !PyArray_IS_C_CONTIGUOUS(array) ||
        !PyArray_EquivTypes(PyArray_DESCR(array), reinterpret_cast<PyArray_Descr*>(column.dtype.ptr())))
      return false;
    const size_t width = std::bit_ceil((size_t(std::bit_width(uint64_t(std::ranges::max(shape)))) + 7) / 8);
    value.head[value.head_size++] = uint8_t(4 * shape.size() + size_t(std::countr_zero(width)));
    for (const npy_intp axis : shape) {
      std::memcpy(&value.head[value.head_size], &axis, width);
      value.head_size += width;
    }
    value.body = {static_cast<const uint8_t*>(PyArray_DATA(array)), size_t(PyArray_NBYTES(array))};
    return true;
  }

  std::vector<Column> columns_;
  nb::object missing_;
  size_t header_size_ = 0;
};

}  // namespace

void bind_mds_encoder(nb::module_& module) {
  nb::class_<MdsEncoder>(module, "MdsEncoder")
      .def(nb::init<const nb::list&, nb::object>())
      .def("encode", &MdsEncoder::encode);
}

}  // namespace bale::python
