"""List the longest single waits under your own lines: the hiccups that totals hide.

Capture with `--lenses wall,gpu`. Usage: gpuprof script RECORDING -s stalls.py
"""

import heapq
from types import SimpleNamespace
from typing import Dict, List, Tuple

Stall = Tuple[int, int, str, str]

longest: List[Stall] = []
current: Dict[int, Stall] = {}


def keep(stall: Stall) -> None:
    (heapq.heappush if len(longest) < 10 else heapq.heappushpop)(longest, stall)


def note(event: SimpleNamespace, length: int, reason: str) -> None:
    line = next((f"{frame.file}:{frame.line}" for frame in event.stack if frame.own), None)
    if line is None:
        return
    last = current.get(event.tid)
    # A long wait comes in parts, each starting where the last ended.
    if last and (last[0] + last[1], last[2], last[3]) == (event.time_us, reason, line):
        current[event.tid] = (last[0] + length, *last[1:])
        return
    if last:
        keep(last)
    current[event.tid] = (length, event.time_us, reason, line)


def on_wait(event: SimpleNamespace) -> None:
    note(event, event.length_us, event.reason)


def on_gpu_wait(event: SimpleNamespace) -> None:
    note(event, event.period, "gpu")


def end() -> None:
    for length, start, reason, line in heapq.nlargest(10, [*longest, *current.values()]):
        print(f"{length / 1e3:9.1f}ms at {start / 1e6:8.3f}s  {reason:<7} {line!r}")
