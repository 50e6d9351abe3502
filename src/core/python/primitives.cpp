// Checksums, reads and buffers: what all formats build on.
#include <cerrno>

#include "base/crc32c.h"
#include "base/varint.h"
#include "io/handle.h"
#include "io/read.h"
#include "python/support.h"

namespace bale::python {
namespace {

uint32_t checksum(nb::handle data, uint32_t crc) {
  const Buffer buffer(data);
  const ReleaseGilFor work(buffer.bytes().size() / 16);
  return crc32c(buffer.bytes(), crc);
}

// A shuffled batch is hundreds of small reads, and in Python each would take and drop the GIL.
// Returns None if the file ends early.
nb::object read_extents(int descriptor, nb::handle extent_array) {
  const auto extents = extents_of(extent_array);
  const size_t total = io::total_size(extents);
  nb::object data = new_array(NPY_UINT8, {total});
  ssize_t got = 0;
  {
    const ReleaseGil released;
    got = io::read_extents(descriptor, extents, array_data(data));
  }
  if (got < 0) {
    errno = int(-got);
    return own(PyErr_SetFromErrno(PyExc_OSError));
  }
  return size_t(got) == total ? data : nb::none();
}

}  // namespace

void bind_primitives(nb::module_& module) {
  io::set_interrupt_check(check_signals);
  using io::Handle;
  nb::class_<Handle>(module, "Handle")
      .def(nb::init<int>())
      .def_ro("descriptor", &Handle::descriptor)
      .def_rw("accepted_stamp", &Handle::accepted_stamp)
      .def("new_stamp", &Handle::new_stamp);
  module.def("crc32c", checksum, "data"_a, "crc"_a = 0);
  module.def("read_extents", read_extents);
  module.def("new_buffer", [](size_t size) { return new_array(NPY_UINT8, {size}); });
  module.attr("CRC_PATH") = crc_paths().back().name;
  module.attr("VARINT_PATH") = varints.name;
}

}  // namespace bale::python
