// Every allocator function and its corner cases, with known sizes.
#define _GNU_SOURCE
#include "truth.h"
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>

static void *volatile kept[16];
static volatile size_t absurd = SIZE_MAX / 2;

NOINLINE void *free_elsewhere(void *block) {
    free(block);
    return NULL;
}

int main(void) {
    void *early = malloc(1 << 20), *block;
    pthread_t thread;
    ready();
    free(early);
    free(NULL);

    for (int round = 0; round < 20000; round++) {
        block = malloc(100); // @churn
        free(block);
    }
    kept[0] = malloc(1001); // @malloc
    kept[1] = calloc(3, 1002); // @calloc
    kept[2] = realloc(NULL, 1003); // @realloc_null
    kept[3] = reallocarray(NULL, 5, 1004); // @reallocarray
    if (posix_memalign(&block, 64, 1005)) abort(); // @posix_memalign
    if (posix_memalign(&block, 8, 1006)) abort(); // @posix_memalign_small
    kept[4] = aligned_alloc(128, 1024); // @aligned_alloc
    kept[5] = memalign(256, 1007); // @memalign
    kept[6] = valloc(1008); // @valloc
    kept[7] = malloc(0); // @empty

    block = malloc(2001); // @outgrown
    kept[8] = realloc(block, 500000); // @grown
    block = malloc(2002); // @shrunk_to_nothing
    kept[9] = realloc(block, 0); // @realloc_zero
    kept[10] = malloc(2003); // @survives_failure
    kept[11] = realloc(kept[10], absurd); // @failed_realloc
    kept[12] = malloc(absurd); // @failed_malloc
    kept[13] = calloc(absurd, 16); // @failed_calloc
    if (!posix_memalign(&block, 3, 2004)) abort(); // @failed_memalign

    block = malloc(2005); // @freed_elsewhere
    pthread_create(&thread, NULL, free_elsewhere, block);
    pthread_join(thread, NULL);

    void *first = malloc(30000000); // @at_peak
    void *second = malloc(20000000); // @also_at_peak
    free(first);
    free(second);
    kept[14] = malloc(40000000); // @after_peak
    return 0;
}
