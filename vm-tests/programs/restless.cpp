// Threads, forks, signals, exceptions, longjmp, coroutines and dlclose, all allocating, until its input ends.
// Every round of each must give the sum that its first gave.
#include "truth.h"
#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstring>
#include <dlfcn.h>
#include <stdexcept>
#include <string>
#include <sys/time.h>
#include <sys/wait.h>
#include <thread>
#include <ucontext.h>
#include <vector>

NOINLINE size_t work(size_t seed) {
    void *block = realloc(calloc(1, 100 + seed), 40000 + seed);
    memset(block, seed, 40000);
    size_t sum = std::hash<std::string>()(std::string((char *)block, 500));
    free(block);
    return sum;
}

size_t threads() {
    size_t sum = 0;
    std::thread([&] { sum = work(1); }).join();
    return sum;
}

size_t forks() {
    int status;
    pid_t child = fork();
    if (!child) _exit(work(2) % 100);
    if (waitpid(child, &status, 0) != child || !WIFEXITED(status)) abort();
    return status;
}

size_t exceptions() {
    size_t sum = 0;
    volatile size_t absurd = ~(size_t)0 / 4;
    try { sum += (size_t) new char[absurd]; } catch (const std::bad_alloc &) { sum++; }
    try { throw std::runtime_error(std::to_string(work(3))); } catch (const std::exception &error) { sum += error.what()[1]; }
    return sum;
}

static thread_local sigjmp_buf landing;

size_t jumps() {
    volatile size_t sum = work(4);
    if (!sigsetjmp(landing, 1)) siglongjmp(landing, 1);
    if (!sigsetjmp(landing, 1)) raise(SIGUSR1);
    return sum + work(5);
}

size_t coroutines() {
    static ucontext_t outer, inner;
    static size_t sum;
    std::vector<char> stack(1 << 17);
    sum = getcontext(&inner);
    inner.uc_stack = {stack.data(), 0, stack.size()};
    makecontext(&inner, [] { for (;;) sum += work(6), swapcontext(&inner, &outer); }, 0);
    for (int turn = 0; turn < 3; turn++) swapcontext(&outer, &inner), sum += work(7);
    return sum;
}

size_t libraries() {
    void *library = dlopen("./libnative.so", RTLD_NOW);
    ((void (*)(size_t))dlsym(library, "mark"))(50000);
    return dlclose(library) + work(8);
}

int main() {
    signal(SIGALRM, [](int) {});
    signal(SIGUSR1, [](int info) { siglongjmp(landing, info); });
    itimerval often = {{0, 2000}, {0, 2000}};
    setitimer(ITIMER_REAL, &often, nullptr);
    std::atomic<bool> stop(false);
    std::vector<std::thread> workers;
    size_t total = 0;
    for (auto round : {threads, forks, exceptions, jumps, coroutines, libraries}) {
        size_t expected = round();
        total = total * 31 + expected;
        workers.emplace_back([=, &stop] {
            for (; !stop; usleep(round == forks ? 50000 : 2000))
                if (round() != expected) abort();
        });
    }
    ready();
    stop = true;
    for (auto &worker : workers) worker.join();
    printf("sum %zx\n", total);
}
