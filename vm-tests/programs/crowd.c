// Many threads, or many short children. It prints the CPU time that they used.
#include "truth.h"
#include <pthread.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>

NOINLINE void *in_thread(void *unused) {
    for (int round = 0; round < 20; round++) {
        free(malloc(100000));
        usleep(100000);
    }
    return unused;
}

NOINLINE void in_child(void) { burn(0.002); }

int main(int count, char **words) {
    static pthread_t threads[1000];
    if (count == 1) return in_child(), 0;
    ready();
    if (!strcmp(words[1], "threads")) {
        for (int at = 0; at < 1000; at++) pthread_create(&threads[at], NULL, in_thread, NULL);
        for (int at = 0; at < 1000; at++) pthread_join(threads[at], NULL);
        return 0;
    }
    double start = seconds_on(CLOCK_MONOTONIC);
    for (int child = 0; child < atoi(words[2]); child++) {
        while (seconds_on(CLOCK_MONOTONIC) < start + child / 200.0) usleep(500);
        if (fork() == 0) {
            if (child % 2) execl(words[0], words[0], NULL);
            in_child();
            _exit(0);
        }
        while (waitpid(-1, NULL, WNOHANG) > 0) {}
    }
    while (wait(NULL) > 0) {}
    printf("seconds %.2f\n", seconds_on(CLOCK_MONOTONIC) - start);
    return 0;
}
