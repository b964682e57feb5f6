// Ways to die, for Python to call.
#include "truth.h"
#include <signal.h>
#include <stdexcept>
#include <sys/mman.h>

namespace model {
NOINLINE void check_shape() {
    throw std::runtime_error("shapes differ"); // @throw
}
} // namespace model

extern "C" NOINLINE int die(int signal, volatile int *null) {
    if (signal == SIGABRT) model::check_shape();
    if (signal == SIGILL) __builtin_trap();
    if (signal == SIGFPE) return signal / (int)(long)null;
    if (signal == SIGBUS) return *(volatile char *)mmap(0, 4096, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);
    if (signal == -SIGSEGV) return 1 + ((int (*)(void))null)();
    return null[4];
}
