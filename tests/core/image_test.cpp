// Every vector path of the image kernels must give the bytes of the portable one, which Python's tests compare to
// Pillow.
#include <fstream>
#include <iterator>
#include <random>

#include "check.h"
#include "image/pipeline.h"

using namespace bale;
using namespace bale::image;

namespace {

std::mt19937_64 random_bits(1);

size_t up_to(size_t most) { return 1 + random_bits() % most; }

OutputFormat random_format() {
  OutputFormat format;
  const size_t largest = random_bits() % 2 ? 6 : 90;
  format.size = {up_to(largest), up_to(largest)};
  format.channels = random_bits() % 4 ? 3 : 1;
  format.channels_first = random_bits() % 2;
  format.resampling = Resampling(random_bits() % 4);
  if (random_bits() % 2) format.offsets = format.scales = {0.3f, 120, 7};
  return format;
}

void compare_paths(const Kernels& kernels, const JpegHeader& header) {
  for (int round = 0; round < 150; ++round) {
    const OutputFormat format = random_format();
    const auto orientation = unsigned(up_to(8));
    const Size size = upright_size(header.size, orientation);
    const Size lengths = round % 2 ? size : Size{up_to(size.height), up_to(size.width)};
    const Box crop{double(up_to(size.height - lengths.height + 1) - 1),
                   double(up_to(size.width - lengths.width + 1) - 1), double(lengths.height), double(lengths.width)};
    std::vector<uint8_t> expected(format.image_size()), found(format.image_size());
    CHECK(ImagePipeline(kPortableKernels, format).write_jpeg(header, orientation, crop, round % 3, expected.data()));
    CHECK(ImagePipeline(kernels, format).write_jpeg(header, orientation, crop, round % 3, found.data()));
    CHECK(found == expected);
  }
}

}  // namespace

void test_image_paths() {
  for (const Kernels* const kernels : kernel_paths().subspan(1)) {
    for (const char* const name : {"444.jpg", "422.jpg", "420-restarts.jpg", "grey.jpg"}) {
      std::ifstream file(std::string("tests/golden/jpeg/") + name, std::ios::binary);
      const std::vector<uint8_t> bytes{std::istreambuf_iterator<char>(file), {}};
      const std::optional<JpegHeader> header = parse_jpeg_header(bytes);
      CHECK(header);
      compare_paths(*kernels, *header);
    }
    std::printf("JPEG and resizing by %s: ok\n", kernels->name);
  }
}
