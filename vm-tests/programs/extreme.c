// Computes under 20,000 frames, or in a function whose name is LONG, or forks so many children that wait.
#include "truth.h"
#include <sys/wait.h>

NOINLINE void descend(int depth) {
    if (depth) descend(depth - 1); else burn(0.2);
    KEEP_FRAME();
}

NOINLINE void LONG(void) { burn(0.2); }

int main(int count, char **words) {
    int ends[2];
    if (pipe(ends)) abort();
    for (int left = count > 1 ? atoi(words[1]) : 0; left > 0; left--) {
        pid_t child = fork();
        if (child < 0) abort();
        if (!child) _exit(close(ends[1]) + read(ends[0], ends, 1));
    }
    descend(20000);
    LONG();
    close(ends[1]);
    while (wait(NULL) > 0) {}
}
