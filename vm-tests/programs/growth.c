// The same in C. Each runs until it is killed.
#include "truth.h"
#include <string.h>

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
    ready();
    for (int turn = 0; count > 1; turn++) {
        if (!strcmp(words[1], "fragmentation")) fragment(turn);
        if (!strcmp(words[1], "static_leak")) sink = memset(malloc(50000), 1, 50000); // @static_leak
        if (!strcmp(words[1], "steady_c")) free(memset(malloc(turn % 7 * 5000000 + 1), 1, turn % 7 * 5000000));
        usleep(10000);
    }
    return 0;
}
