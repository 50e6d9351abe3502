#define BALE_IMPORTS_NUMPY
#include "python/support.h"

namespace bale::python {
namespace {

void raise_in_python(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    constexpr const char* kClasses[] = {"FormatError", "CorruptError", "SchemaError", "UnsafeError", "LimitError"};
    const nb::object type = nb::module_::import_("bale.errors").attr(kClasses[int(error.fault)]);
    const nb::object field = error.field.empty() ? nb::none() : name_to_str(error.field);
    PyErr_SetObject(type.ptr(), type(name_to_str(error.what()), "field"_a = field).ptr());
  }
}

}  // namespace

void raise_current_in_python() try {
  raise_in_python(std::current_exception(), nullptr);
} catch (nb::python_error& error) {
  error.restore();
} catch (const std::bad_alloc&) {
  PyErr_NoMemory();
} catch (const std::exception& error) {
  PyErr_SetString(PyExc_RuntimeError, error.what());
}

}  // namespace bale::python

NB_MODULE(_core, module) {
  using namespace bale::python;
  check(_import_array());
  // Daemon threads and module globals may rightly hold objects when the interpreter stops.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(raise_in_python);
  bind_primitives(module);
  bind_interrupts(module);
  bind_selection(module);
  bind_spans(module);
  bind_values_to_columns(module);
  bind_columns_to_values(module);
  bind_message_encoder(module);
  bind_message_decoder(module);
  bind_bale_frames(module);
  bind_bale_records(module);
  bind_file_set(module);
  bind_frame_index(module);
  bind_record_decoder(module);
  bind_litdata_items(module);
  bind_wire(module);
  bind_docarray_documents(module);
  bind_unpickler(module);
  bind_tfrecord_frames(module);
  bind_example_decoder(module);
  bind_example_encoder(module);
  bind_json_decoder(module);
  bind_csv_decoder(module);
  bind_views(module);
  bind_key_table(module);
  bind_images(module);
  bind_tables(module);
  bind_riegeli_chunks(module);
  bind_tar_members(module);
  bind_mds_encoder(module);
  bind_pickle_emitter(module);
}
