"""Print each large allocation as it happens, with its line.

Usage: gpuprof script RECORDING -s large_blocks.py [-- MIB]
"""

import sys
from types import SimpleNamespace

LEAST = float(sys.argv[1] if sys.argv[1:] else 16) * 2**20


def report(event: SimpleNamespace) -> None:
    if event.size >= LEAST:
        line = next((f"{frame.file}:{frame.line}" for frame in event.stack if frame.own), "no own line")
        size, kind = event.size / 2**20, f"{event.event} on {event.place}"
        print(f"{event.time_us / 1e6:9.3f}s {size:9.1f}MiB  {kind:<16} {line!r}", flush=True)


on_heap = on_gpu = on_tensor = report
