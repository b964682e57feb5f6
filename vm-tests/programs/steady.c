// Keeps a ring of blocks, and so never grows. Says how many it has made after each line of input.
#include "truth.h"
#include <poll.h>
#include <string.h>
#include <malloc.h>

int main(void) {
    static void *ring[64];
    char letter;
    mallopt(M_MMAP_THRESHOLD, 1 << 16);
    ready();
    for (long made = 0;; made++) {
        size_t size = made % 2 ? 1 << 18 : 100;
        free(ring[made % 64]);
        ring[made % 64] = memset(malloc(size), 1, size);
        if (poll(&(struct pollfd){0, POLLIN}, 1, made % 8 == 0)) {
            if (read(0, &letter, 1) < 1) return 0;
            printf("%c %ld.\n", letter, made);
            fflush(stdout);
        }
    }
}
