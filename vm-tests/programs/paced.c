// A known number of allocations, with enough work between them that probes take about a third of the time.
#include "truth.h"

int main(void) {
    ready();
    for (int round = 0; round < 10000; round++) {
        burn(0.0005);
        for (int block = 0; block < 100; block++) free(malloc(1000)); // @paced
    }
    return 0;
}
