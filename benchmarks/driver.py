"""Load a workload once, and run it again for each line of input. Usage: driver.py WORKLOAD SIZE

Profiled and unprofiled runs then share one process, and differ in nothing but the profiler.
"""

import runpy
import sys


def main(path: str, size: str) -> None:
    workload = runpy.run_path(path)["main"]
    for _ in sys.stdin:
        workload(int(size))
        sys.stdout.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
