// A second of memcpy.
#include "truth.h"
#include <string.h>

char from[1 << 20], to[1 << 20];

int main(void) {
    while (seconds_on(CLOCK_THREAD_CPUTIME_ID) < 1)
        for (int turn = 0; turn < 20; turn++)
            memcpy(to, from, sizeof to); // @copy
    return 0;
}
