// Nothing but malloc and free. Prints the rounds done in each half second. With a count, keeps that many blocks.
// With TRAPS set, a round is two calls that the probes trap and then ignore.
#include "truth.h"

int main(int count, char **words) {
    ready();
    if (count > 1) {
        for (long left = atol(words[1]); left > 0; left--) *(volatile char *)malloc(100) = 1;
        return 0;
    }
    int only_traps = getenv("TRAPS") != NULL;
    for (int half = 0; half < 8; half++) {
        long rounds = 0;
        for (double end = seconds_on(CLOCK_MONOTONIC) + 0.5; seconds_on(CLOCK_MONOTONIC) < end; rounds += 1000)
            for (int round = 0; round < 1000; round++) free(only_traps ? (free(NULL), NULL) : malloc(100));
        printf("%ld\n", rounds);
    }
    return 0;
}
