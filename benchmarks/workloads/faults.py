"""Nothing but first touches of anonymous pages.

Usage: faults.py [THOUSANDS]. Prints the seconds that they took.
"""

import mmap
import sys
import time


def main(thousands: int = 100) -> None:
    start = time.perf_counter()
    for _ in range(thousands):
        with mmap.mmap(-1, 1000 * mmap.PAGESIZE, mmap.MAP_PRIVATE) as pages:
            pages.madvise(mmap.MADV_NOHUGEPAGE)
            pages[:: mmap.PAGESIZE] = bytes(1000)
    print(f"seconds {time.perf_counter() - start:.4f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
