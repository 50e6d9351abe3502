#include "base/memory.h"

#include <array>

#include "check.h"

using namespace bale;

// The size decides whether a block is freed or unmapped, so it must come back whole although the items leave a rest.
void test_vector_gives_back_all_that_it_took() {
  constexpr size_t kHugePage = size_t{2} << 20;
  using Item = std::array<uint64_t, 5>;
  Vector<Item> items;
  items.extend(kHugePage / sizeof(Item));
  const Allocation allocation = items.release();
  CHECK(allocation.size == kHugePage);
  CHECK(items.release().size == 0);
  recycle(allocation);
  recycle(allocate(size_t{64} << 20));  // This fills the pool, and so pushes the other out.
}
