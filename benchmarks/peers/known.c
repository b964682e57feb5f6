// The native half of known.py.
#include "../../vm-tests/programs/truth.h"
#include <string.h>

NOINLINE void c_second(void) { burn(1.8); }
NOINLINE void c_third(void) { burn(1.2); }

#define KEEP(name, mebibytes, size) \
    NOINLINE void name(void) { for (long left = (mebibytes << 20) / size; left > 0; left--) memset(malloc(size), 1, size); }

KEEP(c_small, 64, 256)
KEEP(c_medium, 128, 65536)
KEEP(c_large, 256, 16777216)
