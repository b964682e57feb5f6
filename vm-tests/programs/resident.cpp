// Known amounts of resident memory, got and given back in every way.
#include "truth.h"
#include <cstring>
#include <fcntl.h>
#include <sys/mman.h>

const size_t SITE = 128 << 20;
static void *volatile sink;

static inline __attribute__((always_inline)) char *touch(void *block, size_t size) {
    for (size_t at = 0; at < size; at += 1024) ((volatile char *)block)[at] = 1;
    return (char *)block;
}

static char *map(size_t size, int flags = MAP_PRIVATE | MAP_ANONYMOUS, int file = -1) {
    return (char *)mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, file, 0);
}

NOINLINE void by_allocator() {
    for (size_t done = 0; done < SITE; done += 1 << 18) {
        touch(malloc(1 << 18), 1 << 18); // @first
        touch(new char[1 << 18], 1 << 18); // @second
    }
    touch(malloc(SITE), SITE); // @whole
    sink = malloc(1 << 30); // @untouched
}

NOINLINE void by_system_call() {
    munmap(touch(map(2 * SITE), 2 * SITE), SITE); // @half_unmapped
    madvise(touch(map(SITE), SITE), SITE, MADV_DONTNEED); // @discarded
    char *moved = touch(map(2 * SITE), 2 * SITE); // @moved
    moved = (char *)mremap(moved, 2 * SITE, 8 * SITE, MREMAP_MAYMOVE);
    munmap(moved + SITE, 7 * SITE);
    char *huge = map(SITE);
    madvise(huge, SITE, MADV_HUGEPAGE);
    touch(huge, SITE); // @huge
    touch(map(SITE, MAP_SHARED | MAP_ANONYMOUS), SITE); // @shared
    char *filled = map(SITE);
    if (read(open("/dev/urandom", O_RDONLY), filled, SITE) < 0) abort(); // @in_kernel
    const volatile char *zeros = map(SITE), *file = map(SITE, MAP_SHARED, open("data", O_RDWR));
    for (size_t at = 0; at < SITE; at += 4096) (void)zeros[at]; // @only_read
    for (size_t at = 0; at < SITE; at += 4096) (void)file[at]; // @file
    touch(sbrk(SITE), SITE); // @shrunk
    sbrk(-SITE);
}

int main(int count, char **) {
    ready();
    count > 1 ? by_system_call() : by_allocator();
    return 0;
}
