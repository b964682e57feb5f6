// The same in C. Each runs until it is killed. With a second argument, it has a peak of memory before it is ready.
#include "truth.h"
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#define STEP (20 << 20)
#define PEAK (33 << 20)

static void *volatile sink;

// Each turn's large block is freed, but a small one stays just above it, and the next large one is a
// little too large for the hole.
NOINLINE void fragment(int turn) {
    static void *previous;
    size_t size = 40000 + 64 * turn;
    void *block = memset(malloc(size), 1, size); // @fragmentation
    // Too large for any hole, it goes on top; shrunk, it stays there.
    void *pin = malloc(size + 32);
    free(previous);
    previous = block;
    sink = realloc(pin, 16);
}

int main(int count, char **words) {
    char *buffer = malloc(1 << 30), *window[900];
    const char *file = mmap(NULL, 1 << 30, PROT_READ, MAP_PRIVATE, open("data", O_RDONLY), 0);
    for (int slot = 0; slot < 900; slot++) window[slot] = memset(malloc(30000), 1, 30000);
    if (count > 2) free(sink = memset(malloc(PEAK), 1, PEAK));
    ready();
    for (int turn = 0; count > 1; turn++) {
        if (!strcmp(words[1], "fragmentation")) fragment(turn);
        if (!strcmp(words[1], "static_leak")) sink = memset(malloc(50000), 1, 50000); // @static_leak
        if (!strcmp(words[1], "steady_c")) free(memset(malloc(turn % 7 * 5000000 + 1), 1, turn % 7 * 5000000));
        if (!strcmp(words[1], "stairs") && turn % 230 == 100) sink = memset(malloc(STEP), 1, STEP); // @stairs
        if (!strcmp(words[1], "beside_a_file")) {
            sink = memset(malloc(20000), file[turn * 65536L], 20000); // @beside_a_file
        }
        if (!strcmp(words[1], "beside_a_buffer")) {
            free(memset(malloc(40 << 20), 1, 4 << 20));
            sink = memset(malloc(20000), 1, 20000); // @beside_a_buffer
        }
        if (!strcmp(words[1], "beside_a_queue")) {
            free(window[turn % 900]);
            window[turn % 900] = memset(malloc(30000), 1, 30000);
            sink = memset(malloc(10000), 1, 10000); // @beside_a_queue
        }
        if (!strcmp(words[1], "filling")) {
            free(malloc(100000));
            memset(buffer + turn * 50000L, 1, 50000); // @filling
        }
        usleep(10000);
    }
    return 0;
}
