// Comparing and ordering the keys of records.
#include "io/key_table.h"

#include <array>
#include <system_error>

#include "python/columns.h"
#include "views/string_ranks.h"

namespace bale::python {
namespace {

// One field of the keys: the kind of each value, and its bytes.
struct KeyField {
  Bytes kinds;
  const Spans* values;
};

// Every field but the last has its size before it, so that different keys never give the same bytes.
void append_key(std::vector<uint8_t>& keys, std::span<const KeyField> fields, size_t row) {
  for (const KeyField& field : fields) {
    const Bytes value = field.values->all[row].bytes();
    keys.push_back(field.kinds[row]);
    if (&field != &fields.back()) {
      keys.resize(keys.size() + 8);
      store(&keys[keys.size() - 8], uint64_t{value.size()});
    }
    keys.insert(keys.end(), value.begin(), value.end());
  }
}

void look_up(io::KeyTable& table, std::span<const KeyField> fields, int64_t first, std::span<int64_t> found) {
  constexpr size_t kGroupSize = 32, kGroupBytes = size_t{64} << 10;
  std::vector<uint8_t> keys;
  std::array<size_t, kGroupSize + 1> bounds{};
  std::array<uint64_t, kGroupSize> hashes{};
  const auto key_at = [&](size_t index) {
    return Bytes(keys).subspan(bounds[index], bounds[index + 1] - bounds[index]);
  };
  for (size_t done = 0; done < found.size();) {
    size_t count = 0;
    for (keys.clear(); count < kGroupSize && done + count < found.size() && keys.size() < kGroupBytes; ++count) {
      append_key(keys, fields, done + count);
      bounds[count + 1] = keys.size();
    }
    for (size_t index = 0; index < count; ++index) hashes[index] = table.hash(key_at(index));
    for (size_t index = 0; index < count; ++index, ++done)
      found[done] = table.first_row(key_at(index), hashes[index], first + int64_t(done));
  }
}

// Only one thread may use a table.
nb::object first_rows(io::KeyTable& table, const nb::list& kinds, const nb::list& values, int64_t first) {
  if (kinds.size() != values.size() || !kinds.size()) throw nb::value_error("a key needs kinds and values");
  std::vector<KeyField> fields;
  for (size_t index = 0; index < kinds.size(); ++index) {
    const KeyField field{bytes_of(nb::cast<nb::bytes>(kinds[index])), &nb::cast<const Spans&>(values[index])};
    fields.push_back(field);
    if (field.kinds.size() != fields[0].kinds.size() || field.kinds.size() != field.values->all.size())
      throw nb::value_error("the columns differ in length");
  }
  const size_t count = fields[0].kinds.size();
  nb::object found = new_array(NPY_INT64, {count});
  try {
    const ReleaseGil released;
    look_up(table, fields, first, {reinterpret_cast<int64_t*>(array_data(found)), count});
  } catch (const std::system_error& error) {
    errno = error.code().value();
    return own(PyErr_SetFromErrno(PyExc_OSError));
  }
  return found;
}

nb::object string_ranks(nb::handle data, nb::handle offsets) {
  const Buffer buffer(data);
  const auto bounds = int64s_of(offsets);
  if (bounds.empty() || bounds[0] < 0 || !std::ranges::is_sorted(bounds) || bounds.back() > std::ssize(buffer.bytes()))
    throw nb::value_error("the offsets do not fit the data");
  nb::object ranks = new_array(NPY_INT64, {bounds.size() - 1});
  {
    const ReleaseGil released;
    views::rank_strings(buffer.bytes(), bounds, {reinterpret_cast<int64_t*>(array_data(ranks)), bounds.size() - 1});
  }
  return ranks;
}

}  // namespace

void bind_key_table(nb::module_& module) {
  nb::class_<io::KeyTable>(module, "KeyTable").def(nb::init<size_t, size_t, int>()).def("first_rows", first_rows);
  module.def("string_ranks", string_ranks);
}

}  // namespace bale::python
