"""Run this with: gpuprof script RECORDING -s FILE.py

Define on_KIND for each kind of event that you want, or on_event for all the rest. Each event has
event, time_us, pid, tid, comm, period and stack; `gpuprof script --json` shows what else.
"""

from collections import Counter
from types import SimpleNamespace

cpu: "Counter[str]" = Counter()
others: "Counter[str]" = Counter()


def begin() -> None:
    print("reading events")


def on_cpu(event: SimpleNamespace) -> None:
    # A stack has its innermost frame first.
    own = [f"{frame.file}:{frame.line}" for frame in event.stack if frame.own]
    cpu[own[0] if own else "elsewhere"] += event.period


def on_event(event: SimpleNamespace) -> None:
    others[event.event] += 1


def end() -> None:
    for line, microseconds in cpu.most_common(10):
        print(f"{microseconds / 1e6:8.2f}s  {line!r}")
    print("other events:", dict(others))
