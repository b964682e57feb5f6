// Sites of 256 MiB each, in blocks from small to large. They take turns in a fixed rhythm whose
// period is a multiple of the sampling interval, which would fool a sampler that is not random.
#include "truth.h"

#define SITE (256 << 20)
#define TURN (64 << 10)

static void *volatile sink;

int main(void) {
    ready();
    for (long done = 0; done < SITE; done += TURN) {
        for (int at = 0; at < TURN; at += 256) free(malloc(256)); // @small
        for (int at = 0; at < TURN; at += 1024) sink = malloc(1024); // @kept
        for (int at = 0; at < TURN; at += 4096) free(calloc(1, 4096)); // @page
        for (int at = 0; at < TURN; at += 16384) free(malloc(16384)); // @medium
        free(malloc(TURN)); // @large
    }
    sink = malloc(SITE); // @huge
    return 0;
}
