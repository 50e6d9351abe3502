// Bindings for Parquet and Arrow: parsing a footer, and gathering rows from record batches.
#include "formats/table/gather.h"
#include "formats/table/parquet_footer.h"
#include "python/support.h"

namespace bale::python {
namespace {

nb::object parse_parquet_footer(nb::handle data) {
  const Buffer buffer(data);
  std::vector<parquet::ColumnChunk> chunks;
  {
    const ReleaseGilFor released(buffer.bytes().size());
    chunks = parquet::parse_footer(buffer.bytes());
  }
  nb::object array = new_array(NPY_INT64, {chunks.size(), sizeof(parquet::ColumnChunk) / sizeof(int64_t)});
  copy_bytes(array_data(array), {reinterpret_cast<const uint8_t*>(chunks.data()), buffer_of(array).size()});
  return array;
}

PyArray_Descr* as_dtype(nb::handle object) {
  if (!PyArray_DescrCheck(object.ptr())) throw nb::type_error("expected a dtype");
  return reinterpret_cast<PyArray_Descr*>(object.ptr());
}

table::NumberType number_type(nb::handle dtype) {
  if (dtype.is_none()) return {};
  return {as_dtype(dtype)->kind, size_t(PyDataType_ELSIZE(as_dtype(dtype)))};
}

nb::object array_of(Vector<uint8_t> bytes, nb::handle dtype) {
  const auto length = npy_intp(bytes.size() / size_t(PyDataType_ELSIZE(as_dtype(dtype))));
  return array_over(bytes.release(), as_dtype(dtype), {&length, 1});
}

class ColumnGatherer {
 public:
  // Each column is (position, layout, stored dtype, result dtype, list size, dtype of dictionary indices or None).
  explicit ColumnGatherer(const nb::list& columns) {
    for (const nb::handle column : columns) {
      const table::NumberType item = number_type(column[2]);
      plans_.push_back({.position = nb::cast<size_t>(column[0]),
                        .layout = table::Layout(nb::cast<uint8_t>(column[1])),
                        .item = item,
                        .widens = number_type(column[3]).size > item.size,
                        .list_size = nb::cast<size_t>(column[4]),
                        .index = number_type(column[5])});
      dtypes_.emplace_back(column[3]);
    }
  }

  // Each part is (capsule of a record batch, row numbers, number of the batch's first row).
  nb::list gather(const nb::list& parts, nb::handle order) const {
    std::vector<const table::ArrowArray*> batches;
    std::vector<table::Row> rows;
    size_t row_count = 0;
    for (const nb::handle part : parts) row_count += int64s_of(part[1]).size();
    rows.reserve(row_count);
    for (const nb::handle part : parts) {
      const table::ArrowArray* const batch = batch_in(part[0]);
      const auto first = nb::cast<int64_t>(part[2]);
      for (const int64_t number : int64s_of(part[1])) {
        if (number < first || number - first >= batch->length) throw nb::index_error("row outside the batch");
        rows.push_back({batches.size(), number - first});
      }
      batches.push_back(batch);
    }
    if (!order.is_none()) {
      std::vector<table::Row> picked;
      for (const int64_t row : int64s_of(order)) picked.push_back(rows.at(size_t(row)));
      rows = std::move(picked);
    }
    std::vector<std::optional<table::GatheredColumn>> columns;
    columns.reserve(plans_.size());
    {
      // The size of strings and lists is not known yet, so it is guessed.
      const bool has_sequences =
          std::ranges::any_of(plans_, [](const auto& plan) { return plan.layout != table::Layout::Scalar; });
      const ReleaseGilFor released(rows.size() * plans_.size() * (has_sequences ? 1024 : 8));
      for (const table::ColumnPlan& plan : plans_) columns.push_back(table::gather_column(batches, rows, plan));
    }
    nb::list results;
    for (size_t at = 0; at < columns.size(); ++at) {
      std::optional<table::GatheredColumn>& column = columns[at];
      results.append(column ? to_python(std::move(*column), dtypes_[at]) : nb::none());
    }
    return results;
  }

 private:
  const table::ArrowArray* batch_in(nb::handle capsule) const {
    const auto* batch = static_cast<const table::ArrowArray*>(PyCapsule_GetPointer(capsule.ptr(), "arrow_array"));
    if (batch == nullptr) throw nb::python_error();
    if (batch->release == nullptr || (!plans_.empty() && plans_.back().position >= size_t(batch->n_children)))
      throw nb::value_error("the batch does not have the planned columns");
    return batch;
  }

  // Returns the values alone if that is all there is, and otherwise (values, offsets or None, is_valid or None).
  static nb::object to_python(table::GatheredColumn column, nb::handle dtype) {
    static const nb::handle bool_dtype = reinterpret_cast<PyObject*>(PyArray_DescrFromType(NPY_BOOL));
    nb::object values = array_of(std::move(column.values), dtype);
    if (column.offsets.empty() && column.is_valid.empty()) return values;
    return nb::make_tuple(values, column.offsets.empty() ? nb::none() : int64s_over(std::move(column.offsets)),
                          column.is_valid.empty() ? nb::none() : array_of(std::move(column.is_valid), bool_dtype));
  }

  std::vector<table::ColumnPlan> plans_;
  std::vector<nb::object> dtypes_;
};

}  // namespace

void bind_tables(nb::module_& module) {
  module.def("parse_parquet_footer", parse_parquet_footer);
  nb::class_<ColumnGatherer>(module, "ColumnGatherer")
      .def(nb::init<const nb::list&>())
      .def("gather", &ColumnGatherer::gather, "parts"_a, "order"_a.none());
}

}  // namespace bale::python
