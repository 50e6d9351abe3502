// Field names between bytes and str. Records repeat a few names endlessly, so their strs are cached.
#include "python/support.h"

namespace bale::python {
namespace {

constexpr size_t kLongestCached = 64;
constexpr int kCacheBits = 11;

// Two ASCII strs to a set, the newer first. The GIL guards it.
PyObject* cache[1 << kCacheBits][2];

size_t set_of(std::string_view name) {
  constexpr uint64_t kMultiplier = 0x9e3779b97f4a7c15;
  const uint8_t* const at = as_bytes(name).data();
  const size_t size = name.size();
  uint64_t hash = size;
  if (size >= 8) {
    for (size_t done = 0; done + 8 < size; done += 8)
      hash = std::rotl((hash ^ load<uint64_t>(at + done)) * kMultiplier, 29);
    hash ^= load<uint64_t>(at + size - 8);
  } else if (size >= 4) {
    hash ^= load<uint32_t>(at) | uint64_t(load<uint32_t>(at + size - 4)) << 32;
  } else if (size) {
    hash ^= uint64_t(at[0]) << 8 | uint64_t(at[size / 2]) << 16 | uint64_t(at[size - 1]) << 24;
  }
  return (hash ^ hash >> 32) * kMultiplier >> (64 - kCacheBits);
}

}  // namespace

nb::object name_to_str(std::string_view name) {
  const auto decode = [&] {
    return own(PyUnicode_DecodeUTF8(name.data(), Py_ssize_t(name.size()), "surrogateescape"));
  };
  if (name.size() > kLongestCached) return decode();
  PyObject** const set = cache[set_of(name)];
  for (PyObject* const cached : std::span(set, 2))
    if (cached && same_name(ascii_of(cached), name)) return nb::borrow(cached);
  nb::object text = decode();
  if (PyUnicode_IS_COMPACT_ASCII(text.ptr())) {
    Py_XDECREF(set[1]);
    set[1] = set[0];
    set[0] = text.inc_ref().ptr();
  }
  return text;
}

std::string_view encode_name(nb::handle text, std::vector<nb::object>& keep) {
  PyObject* const encoded = PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape");
  if (!encoded) {
    PyErr_Clear();
    fail(Fault::Schema, "a field's name holds a lone surrogate, which UTF-8 cannot encode");
  }
  return as_text(bytes_of(keep.emplace_back(nb::steal(encoded))));
}

Selection selection_of(nb::handle fields) {
  if (fields.is_none()) return Selection();
  std::vector<std::string> paths;
  std::vector<nb::object> keep;
  for (const nb::handle field : fields) paths.emplace_back(str_to_name(nb::cast<nb::str>(field), keep));
  return Selection(std::move(paths));
}

void bind_selection(nb::module_& module) {
  nb::class_<Selection>(module, "Selection")
      .def("__init__", [](Selection* self, nb::handle fields) { new (self) Selection(selection_of(fields)); })
      .def("wants", [](const Selection& selection, const nb::str& path) {
        std::vector<nb::object> keep;
        return int(selection.wants(str_to_name(path, keep)));
      });
}

}  // namespace bale::python
