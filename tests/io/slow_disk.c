// Preloaded into a process, this makes each read as slow as a disk's, and counts the requests to prefetch.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

int is_slow, prefetches;

#define SLOWED(name, Buffer, Count)                                           \
  ssize_t name(int descriptor, Buffer buffer, Count count, off_t offset) {    \
    ssize_t (*real)(int, Buffer, Count, off_t) = dlsym(RTLD_NEXT, #name);     \
    if (is_slow) usleep(200);                                                 \
    return real(descriptor, buffer, count, offset);                           \
  }

SLOWED(pread, void*, size_t)
SLOWED(preadv, const struct iovec*, int)

int posix_fadvise(int descriptor, off_t offset, off_t size, int advice) {
  if (advice == POSIX_FADV_WILLNEED) __atomic_fetch_add(&prefetches, 1, __ATOMIC_RELAXED);
  return 0;
}
