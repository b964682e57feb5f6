// Loads two libraries after the attach, one after the other, and so at the same address.
#include "truth.h"
#include <dlfcn.h>

#ifdef NAME
NOINLINE void NAME(void) {
    burn(0.3);
    free(malloc(1 << 20));
}
#else
int main(void) {
    const char *plugins[][2] = {{"./libfirst.so", "first"}, {"./libother.so", "other"}};
    ready();
    for (int turn = 0; turn < 4; turn++) {
        void *library = dlopen(plugins[turn % 2][0], RTLD_NOW);
        void (*function)(void) = dlsym(library, plugins[turn % 2][1]);
        printf("%p\n", function);
        function();
        dlclose(library);
    }
    int (*allocate)(void **, size_t) = dlsym(dlopen("./libcudart.so", RTLD_NOW), "cudaMalloc");
    void *block;
    usleep(300000);
    return allocate(&block, 12345);
}
#endif
