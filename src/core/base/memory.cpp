// Fresh pages cost the kernel more to fault in and clear than it costs to parse into them, and malloc hands large
// blocks back to the kernel as soon as they are freed. So large blocks are kept for the next ones.
#include "base/memory.h"

#include <pthread.h>
#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <deque>
#include <mutex>

namespace bale {
namespace {

constexpr size_t kPoolCapacity = size_t{64} << 20;
constexpr size_t kHugePage = size_t{2} << 20;
#ifdef __SANITIZE_ADDRESS__
constexpr size_t kSmallestMapped = SIZE_MAX;  // The sanitizer watches only malloc's blocks.
#else
constexpr size_t kSmallestMapped = kHugePage;
#endif

struct Pool {
  std::mutex lock;
  // Oldest first.
  std::deque<Allocation> idle;
  size_t idle_size = 0;
};

// Never destroyed, because arrays may be freed while the process exits.
Pool& pool = *new Pool;

void unlock_pool() { pool.lock.unlock(); }
[[maybe_unused]] const int fork_handlers = pthread_atfork([] { pool.lock.lock(); }, unlock_pool, unlock_pool);

Allocation take_idle(size_t size) {
  const std::scoped_lock held(pool.lock);
  const auto place =
      std::find_if(pool.idle.rbegin(), pool.idle.rend(), [&](auto one) { return one.size - size <= size / 2; });
  if (place == pool.idle.rend()) return {};
  const Allocation found = *place;
  pool.idle.erase(std::next(place).base());
  pool.idle_size -= found.size;
  return found;
}

// malloc leaves holes between blocks this strictly aligned, and a long run would grow by hundreds of megabytes.
void* map_huge_pages(size_t size) {
  void* const mapped = mmap(nullptr, size + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  const size_t skipped = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  char* const data = static_cast<char*>(mapped) + skipped;
  if (skipped) munmap(mapped, skipped);
  munmap(data + size, kHugePage - skipped);
#ifdef MADV_HUGEPAGE
  madvise(data, size, MADV_HUGEPAGE);
#endif
  return data;
}

void give_back(Allocation allocation) {
  if (allocation.size >= kSmallestMapped) munmap(allocation.data, allocation.size);
  else std::free(allocation.data);
}

}  // namespace

Allocation allocate(size_t wanted) {
  if (wanted < kSmallestPooled) {
    void* const data = std::malloc(std::max<size_t>(wanted, 1));
    if (!data) throw std::bad_alloc();
    return {data, wanted};
  }
  // Rounding up lets batches of slightly different sizes share memory.
  const size_t step = std::max(std::bit_floor(wanted), kSmallestPooled) / 8, size = (wanted + step - 1) / step * step;
  if (const Allocation idle = take_idle(size); idle.data) return idle;
  if (size >= kSmallestMapped) return {map_huge_pages(size), size};
  void* data = nullptr;
  if (posix_memalign(&data, 64, size)) throw std::bad_alloc();
  return {data, size};
}

void recycle(Allocation allocation) {
  if (allocation.size < kSmallestPooled || allocation.size > kPoolCapacity) return give_back(allocation);
  const std::scoped_lock held(pool.lock);
  pool.idle.push_back(allocation);
  for (pool.idle_size += allocation.size; pool.idle_size > kPoolCapacity; pool.idle.pop_front()) {
    pool.idle_size -= pool.idle.front().size;
    give_back(pool.idle.front());
  }
}

}  // namespace bale
