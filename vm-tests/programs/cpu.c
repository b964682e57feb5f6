// Known amounts of CPU time: in three functions, in threads old and new, and in the kernel.
#include "truth.h"
#include <fcntl.h>
#include <pthread.h>
#include <string.h>

NOINLINE void sixty(void) { burn(1.8); }
NOINLINE void thirty(void) { burn(0.9); }
NOINLINE void ten(void) { burn(0.3); }

static pthread_barrier_t attached;

NOINLINE void *old_thread(void *unused) {
    pthread_barrier_wait(&attached);
    burn(1);
    return unused;
}

NOINLINE void *new_thread(void *unused) {
    burn(1);
    return unused;
}

NOINLINE void *orphan(void *unused) {
    ready();
    burn(1);
    return unused;
}

NOINLINE void read_zeros(void) {
    static char buffer[1 << 20];
    int zeros = open("/dev/zero", O_RDONLY);
    while (seconds_on(CLOCK_THREAD_CPUTIME_ID) < 1)
        if (read(zeros, buffer, sizeof buffer) < 0) abort();
}

int main(int count, char **words) {
    const char *mode = count > 1 ? words[1] : "";
    pthread_t thread;
    if (!strcmp(mode, "threads")) {
        pthread_barrier_init(&attached, NULL, 2);
        pthread_create(&thread, NULL, old_thread, NULL);
        ready();
        pthread_barrier_wait(&attached);
        pthread_join(thread, NULL);
        pthread_create(&thread, NULL, new_thread, NULL);
        pthread_exit(NULL);
    }
    if (!strcmp(mode, "orphan")) {
        pthread_create(&thread, NULL, orphan, NULL);
        pthread_exit(NULL);
    }
    ready();
    if (!strcmp(mode, "kernel")) {
        read_zeros();
        return 0;
    }
    sixty();  // @sixty
    thirty(); // @thirty
    ten();    // @ten
    return 0;
}
