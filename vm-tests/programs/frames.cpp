// One hard case for the unwinder or the symbolizer in each function.
#include "truth.h"
#include <alloca.h>
#include <csignal>
#include <cstring>
#include <sys/mman.h>

namespace shapes {
template <typename T> struct Box {
    NOINLINE void fill(T) { burn(0.3); }
};
} // namespace shapes

static inline __attribute__((always_inline)) void inlined_inner() {
    free(malloc(4242)); // @inner
}
static inline __attribute__((always_inline)) void inlined_outer() {
    inlined_inner(); // @outer
}

extern "C" {
NOINLINE void holds_inlined() {
    inlined_outer(); // @holder
    KEEP_FRAME();
}

NOINLINE void in_vdso() {
    double end = seconds_on(CLOCK_THREAD_CPUTIME_ID) + 0.4;
    while (seconds_on(CLOCK_THREAD_CPUTIME_ID) < end)
        for (int round = 0; round < 20000; round++) seconds_on(CLOCK_MONOTONIC);
}

NOINLINE void in_handler(int) { burn(0.3); }
NOINLINE void interrupted() {
    signal(SIGUSR1, in_handler);
    raise(SIGUSR1);
    KEEP_FRAME();
}

NOINLINE void leaf() { burn(0.3); }
NOINLINE void realigned(size_t size) {
    alignas(256) volatile char aligned[256];
    volatile char *sized = (char *)alloca(size);
    sized[0] = aligned[0] = 1;
    leaf();
    KEEP_FRAME();
}

NOINLINE void recurse(int depth, size_t frame) {
    volatile char *padding = (char *)alloca(frame);
    padding[0] = 0;
    if (depth > 1) recurse(depth - 1, frame);
    else free(malloc(frame));
    KEEP_FRAME();
}

// Machine code with no unwind table, which uses rbp as it pleases, as oneDNN's kernels do.
NOINLINE void calls_generated(size_t size) {
    static const unsigned char code[] = {
        0x53, 0x55,                   // push rbx; push rbp
        0xbd, 0x00, 0x00, 0x10, 0x00, // mov ebp, 0x100000
        0xff, 0xcd, 0x75, 0xfc,       // dec ebp; jnz back
        0x5d, 0x5b, 0xc3,             // pop rbp; pop rbx; ret
    };
    volatile char *needs_rbp = (char *)alloca(size);
    needs_rbp[0] = 0;
    void *page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    mprotect(page, 4096, PROT_READ | PROT_EXEC);
    double end = seconds_on(CLOCK_THREAD_CPUTIME_ID) + 0.4;
    while (seconds_on(CLOCK_THREAD_CPUTIME_ID) < end) ((void (*)())page)();
}
}

int main() {
    ready();
    shapes::Box<int>().fill(1);
    holds_inlined();
    in_vdso();
    interrupted();
    realigned(100);
    recurse(1000, 101);
    recurse(300, 8001);
    calls_generated(100);
    return 0;
}
