// Decoding and resizing a batch of images without the GIL.
#include <chrono>
#include <memory>

#include "image/pipeline.h"
#include "python/support.h"

namespace bale::python {
namespace {

using image::Box;
using image::OutputFormat;

// Taking the GIL to look for Ctrl-C may have to wait for another thread, so that is done only this often.
constexpr auto kSignalInterval = std::chrono::milliseconds(200);

template <class Item>
std::span<const Item> items_of_array(nb::handle array, int type_number) {
  PyArrayObject* const object = as_array(array);
  if (!PyArray_Check(array.ptr()) || PyArray_TYPE(object) != type_number || !PyArray_ISCARRAY_RO(object))
    throw nb::type_error("expected a contiguous array of another type");
  return {static_cast<const Item*>(PyArray_DATA(object)), size_t(PyArray_SIZE(object))};
}

// The height, width and channels of each file. They are 0 for anything that the core does not decode.
nb::object jpeg_shapes(const nb::list& files, bool upright) {
  nb::object shapes = new_array(NPY_INT64, {files.size(), 3});
  uint8_t* to = array_data(shapes);
  for (PyObject* const file : items_of(files)) {
    std::array<size_t, 3> shape{};
    if (const auto header = PyBytes_Check(file) ? image::parse_jpeg_header(bytes_of(file)) : std::nullopt) {
      const image::Size size = image::upright_size(header->size, upright ? header->orientation : 1);
      shape = {size.height, size.width, header->component_count};
    }
    store(to, shape);
    to += sizeof shape;
  }
  return shapes;
}

// `conversion` is None for bytes, a row of offsets and a row of scales for float32, or else a table of 16-bit values.
OutputFormat format_of(nb::handle out, bool channels_first, int resampling, nb::handle conversion) {
  PyArrayObject* const array = as_array(out);
  if (!PyArray_Check(out.ptr()) || !PyArray_ISCARRAY(array) || PyArray_NDIM(array) != 4 || resampling < 0 ||
      resampling > 3)
    throw nb::value_error("expected a writable batch of images");
  const auto length = [&](int axis) { return size_t(PyArray_DIM(array, axis)); };
  OutputFormat format;
  format.size = channels_first ? image::Size{length(2), length(3)} : image::Size{length(1), length(2)};
  format.channels = length(channels_first ? 1 : 3);
  format.channels_first = channels_first;
  format.resampling = image::Resampling(resampling);
  if (PyArray_ITEMSIZE(array) == 4) {
    const auto numbers = items_of_array<float>(conversion, NPY_FLOAT32);
    if (numbers.size() == 2 * format.channels) {
      format.offsets.assign(numbers.begin(), numbers.begin() + ptrdiff_t(format.channels));
      format.scales.assign(numbers.begin() + ptrdiff_t(format.channels), numbers.end());
    }
  } else if (PyArray_ITEMSIZE(array) == 2) {
    const auto table = items_of_array<uint16_t>(conversion, NPY_UINT16);
    if (table.size() == 256 * format.channels) format.table.assign(table.begin(), table.end());
  }
  if (!format.image_size() || format.channels > image::kMaxChannels ||
      format.item_size() != size_t(PyArray_ITEMSIZE(array)))
    throw nb::value_error("the batch's shape and type do not fit its conversion");
  return format;
}

// One image to write: the bytes of a JPEG file, or else decoded pixels.
struct Source {
  size_t index;
  Box box;
  Bytes data;
  // 0 for a file.
  size_t channels;
  image::Size size;
};

bool is_within(Box box, image::Size size) {
  return box.top >= 0 && box.left >= 0 && box.height > 0.1 && box.width > 0.1 &&
         box.top + box.height <= double(size.height) && box.left + box.width <= double(size.width);
}

Source source_of(nb::handle item, size_t index, Box box, const OutputFormat& format) {
  if (PyBytes_Check(item.ptr())) return {index, box, bytes_of(item), 0, {}};
  const Bytes pixels = items_of_array<uint8_t>(item, NPY_UINT8);
  if (PyArray_NDIM(as_array(item)) != 3) throw nb::value_error("expected rows of pixels");
  const npy_intp* const shape = PyArray_DIMS(as_array(item));
  const Source source{index, box, pixels, size_t(shape[2]), {size_t(shape[0]), size_t(shape[1])}};
  if (!is_within(box, source.size) || (source.channels != 1 && source.channels != format.channels))
    throw nb::value_error("the pixels do not fit their box or the batch");
  return source;
}

bool write_jpeg(image::ImagePipeline& pipeline, const Source& source, bool upright, bool flips, uint8_t* to) {
  const auto header = image::parse_jpeg_header(source.data);
  if (!header) return false;
  const unsigned orientation = upright ? header->orientation : 1;
  return is_within(source.box, image::upright_size(header->size, orientation)) &&
         pipeline.write_jpeg(*header, orientation, source.box, flips, to);
}

// Writes each of `items` that is not None to its place in `out`, and returns the indices of the damaged files.
nb::list write_images(const nb::list& items, nb::handle box_array, nb::handle flip_array, nb::handle out,
                      bool channels_first, int resampling, nb::handle conversion, bool upright) {
  const OutputFormat format = format_of(out, channels_first, resampling, conversion);
  const auto boxes = items_of_array<double>(box_array, NPY_FLOAT64);
  const auto flips = items_of_array<uint8_t>(flip_array, NPY_BOOL);
  const nb::tuple kept(items);
  const size_t count = kept.size();
  if (boxes.size() != 4 * count || flips.size() != count || size_t(PyArray_DIM(as_array(out), 0)) != count)
    throw nb::value_error("expected a box, a flip and a place for each image");
  std::vector<Source> sources;
  for (size_t index = 0; index < count; ++index) {
    const double* const box = &boxes[4 * index];
    if (!kept[index].is_none())
      sources.push_back(source_of(kept[index], index, {box[0], box[1], box[2], box[3]}, format));
  }
  uint8_t* const batch = array_data(out);
  std::vector<size_t> damaged;
  {
    const ReleaseGil released;
    const auto pipeline = std::make_unique<image::ImagePipeline>(*image::kernel_paths().back(), format);
    auto checked = std::chrono::steady_clock::now();
    for (const Source& source : sources) {
      uint8_t* const to = batch + source.index * format.image_size();
      const bool flips_it = flips[source.index];
      if (source.channels)
        pipeline->write_pixels(source.data.data(), source.size, source.channels, source.box, flips_it, to);
      else if (!write_jpeg(*pipeline, source, upright, flips_it, to)) damaged.push_back(source.index);
      if (const auto now = std::chrono::steady_clock::now(); now - checked > kSignalInterval) {
        check_signals();
        checked = now;
      }
    }
  }
  nb::list indices;
  for (const size_t index : damaged) indices.append(index);
  return indices;
}

}  // namespace

void bind_images(nb::module_& module) {
  module.def("jpeg_shapes", jpeg_shapes);
  module.def("write_images", write_images, "items"_a, "boxes"_a, "flips"_a, "out"_a, "channels_first"_a, "resampling"_a,
             "conversion"_a.none(), "upright"_a);
  module.attr("IMAGE_PATH") = image::kernel_paths().back()->name;
}

}  // namespace bale::python
