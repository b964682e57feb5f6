// Allocates under stacks that differ only far from the leaf, or only in which library lies at an address. Each comes often,
// and for long enough that the stack cache has it. With NAME defined, this is such a library.
#include "truth.h"
#include <dlfcn.h>

#define BLOCK (64 << 10)

#ifdef NAME
void NAME(void) {
    free(malloc(BLOCK));
    KEEP_FRAME();
}
#else
NOINLINE void descend(int depth) {
    if (depth > 0) descend(depth - 1);
    else free(malloc(BLOCK));
    KEEP_FRAME();
}

// The deeper of the two has more frames than the cache can name.
#define CALLER(name) NOINLINE void name(void) { descend(40), descend(200); KEEP_FRAME(); }
CALLER(left)
CALLER(right)

NOINLINE void repeat(void (*function)(void), int times) {
    for (int time = 0; time < times; time++) function(), usleep(2000);
}

NOINLINE void call_library(const char *path, const char *name, int times) {
    void *library = dlopen(path, RTLD_NOW), *function = dlsym(library, name);
    printf("%p\n", function);
    repeat(function, times);
    dlclose(library);
    KEEP_FRAME();
}

int main(void) {
    for (volatile int turn = 0; turn < 2; turn++) repeat(turn ? right : left, turn ? 100 : 200);
    for (volatile int turn = 0; turn < 2; turn++)
        call_library(turn ? "./libtwo.so" : "./libone.so", turn ? "two" : "one", turn ? 100 : 200);
}
#endif
