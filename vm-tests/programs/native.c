// A library for the Python programs to call through ctypes, which gives up the GIL for each call.
#include "truth.h"

// An allocation of a size of its own tells the test which stack is which.
NOINLINE void mark(size_t size) {
    free(malloc(size));
    KEEP_FRAME();
}

NOINLINE void call_back(void (*function)(void)) {
    function();
    KEEP_FRAME();
}

NOINLINE void crunch(int milliseconds) { burn(milliseconds / 1e3); }

static void *slots[4];

NOINLINE void hold(int slot, size_t size) { slots[slot] = malloc(size); }

NOINLINE void release(int slot) { free(slots[slot]); }

NOINLINE void lose(int count, size_t size) {
    while (count--) *(volatile char *)malloc(size) = 1; // @lose
}
