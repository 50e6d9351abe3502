#include "python/columns.h"

#include <array>

#include "python/message.h"

namespace bale::python {
namespace {

using namespace columns;

// Makes instances of a dataclass with slots, without running its `__init__`: a wide batch has hundreds.
class ModelClass {
 public:
  ModelClass(const nb::module_& module, const char* name) : type_(module.attr(name)) {
    for (const nb::handle attribute : nb::object(type_.attr("__match_args__")))
      slots_.emplace_back(type_.attr(attribute));
  }

  template <class... Values>
  nb::object operator()(const Values&... values) const {
    auto* const type = reinterpret_cast<PyTypeObject*>(type_.ptr());
    nb::object made = own(type->tp_alloc(type, 0));
    size_t index = 0;
    for (const nb::handle value : {nb::handle(values)...}) {
      PyObject* const slot = slots_.at(index++).ptr();
      check(Py_TYPE(slot)->tp_descr_set(slot, made.ptr(), value.ptr()));
    }
    return made;
  }

 private:
  nb::object type_;
  std::vector<nb::object> slots_;
};

struct Model {
  explicit Model(const nb::module_& module)
      : nones(module, "Nones"),
        numbers(module, "Numbers"),
        arrays(module, "Arrays"),
        strings(module, "Strings"),
        lists(module, "Lists"),
        structs(module, "Struct"),
        unions(module, "Union"),
        objects(module, "Objects"),
        string_classes(module.attr("STRING_CLASSES")) {}

  ModelClass nones, numbers, arrays, strings, lists, structs, unions, objects;
  nb::object string_classes;
};

const Model& model() {
  // Not a guarded static: importing lets go of the GIL, and a thread that waited on the guard would hold it.
  static const Model* made = nullptr;
  if (!made) made = new Model(nb::module_::import_("bale.columns.model"));
  return *made;
}

class Exporter {
 public:
  Exporter(nb::handle owner, const DecodeOther& decode_other, bool is_utf8)
      : owner_(owner), decode_other_(decode_other), is_utf8_(is_utf8) {}

  nb::object slot(const Slot& slot, size_t count) const {
    if (!slot.first()) return model_.nones(nb::int_(count));
    if (slot.first()->rows.count() == count) return column(*slot.first());
    nb::list parts;
    for (Column* part = slot.first(); part; part = part->next.get())
      parts.append(nb::make_tuple(int64s_over(part->rows.take()), column(*part)));
    return model_.unions(nb::int_(count), parts);
  }

 private:
  nb::object column(Column& column) const {
    const size_t count = column.rows.count();
    switch (column.type.kind) {
      case Kind::None: return model_.nones(nb::int_(count));
      case Kind::Numbers: {
        const auto size = npy_intp(count);
        return model_.numbers(numbers(column, {&size, 1}), nb::bool_(column.type.cls == Class::Plain));
      }
      case Kind::Arrays: return arrays(column);
      case Kind::Strings: {
        const nb::object cls = model_.string_classes[int(column.type.cls) - int(Class::Bytes)];
        return model_.strings(nb::cast(Spans{std::move(column.strings), nb::borrow(owner_), is_utf8_}), cls);
      }
      case Kind::Lists:
        return model_.lists(nb::int_(count), slot(column.items, column.lengths.total()), offsets(column));
      case Kind::Dict:
      case Kind::Tuple: return fields(column);
      case Kind::Other: break;
    }
    const nb::object values = new_list(count);
    for (size_t index = 0; index < count; ++index) put(values, index, decode_other_(column, index));
    return model_.objects(values, Py_False);
  }

  static nb::object numbers(Column& column, std::span<const npy_intp> shape) {
    return array_over(column.numbers.take().release(), plain_dtype(uint8_t(column.type.dtype)), shape);
  }

  static nb::object offsets(Column& column) {
    return column.lengths.vary() ? int64s_over(column.lengths.take_offsets()) : nb::none();
  }

  nb::object arrays(Column& column) const {
    const size_t rank = column.type.rank;
    const nb::bool_ is_tensor(column.type.cls == Class::Tensor);
    const Vector<int64_t>& shapes = column.words;
    for (size_t at = rank; at < shapes.size(); ++at)
      if (at % rank && shapes[at] != shapes[at - rank]) return flat_arrays(column, is_tensor);
    std::array<npy_intp, message::kMaxRank + 1> shape{npy_intp(column.rows.count())};
    if (rank > 1) std::copy_n(shapes.begin(), rank, &shape[1]);
    const bool varies = column.lengths.vary();
    shape[1] = npy_intp(varies ? column.lengths.total() : column.lengths.first());
    const nb::object values = numbers(column, std::span(shape).subspan(varies, rank + !varies));
    return model_.arrays(values, offsets(column), nb::none(), is_tensor);
  }

  // For arrays that differ on more axes than the first.
  nb::object flat_arrays(Column& column, nb::handle is_tensor) const {
    const size_t rank = column.type.rank;
    Vector<int64_t> offsets;
    offsets.push_back(0);
    for (size_t at = 0; at < column.words.size(); at += rank) {
      int64_t size = 1;
      for (const int64_t length : std::span(&column.words[at], rank)) size *= length;
      offsets.push_back(offsets.back() + size);
    }
    const npy_intp total = offsets.back(), shape[] = {npy_intp(column.rows.count()), npy_intp(rank)};
    const nb::object shapes = array_over(column.words.release(), plain_dtype(uint8_t(Dtype::Int64)), shape);
    return model_.arrays(numbers(column, {&total, 1}), int64s_over(std::move(offsets)), shapes, is_tensor);
  }

  nb::object fields(Column& column) const {
    const bool is_tuple = column.type.kind == Kind::Tuple;
    const auto& all = column.fields->all();
    const nb::object fields = new_dict(all.size());
    for (const auto& field : all)
      if (field->slot.first())
        put(fields, is_tuple ? nb::int_(field->index) : name_to_str(field->name),
            slot(field->slot, column.rows.count()));
    // The indices count the fields that were left out too.
    const bool keeps_order = column.has_other_key_orders && nb::len(fields) == all.size();
    const nb::object key_order = keeps_order ? int64s_over(std::move(column.words)) : nb::none();
    return model_.structs(nb::int_(column.rows.count()), fields, nb::bool_(is_tuple), key_order, Py_False, Py_None);
  }

  const Model& model_ = model();
  nb::handle owner_;
  const DecodeOther& decode_other_;
  bool is_utf8_;
};

}  // namespace

nb::object column_to_python(const Slot& slot, size_t count, nb::handle owner, const DecodeOther& decode_other) {
  return Exporter(owner, decode_other, false).slot(slot, count);
}

nb::object text_columns_to_python(const Slot& slot, size_t count, nb::handle owner, Arena arena,
                                  const DecodeOther& decode_other) {
  const nb::capsule kept(new Arena(std::move(arena)), [](void* arena) noexcept { delete static_cast<Arena*>(arena); });
  return Exporter(nb::make_tuple(owner, kept), decode_other, true).slot(slot, count);
}

}  // namespace bale::python
