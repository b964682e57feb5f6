"""Write a CSV row for each process and second: its CPU use and its highest RSS. A straggling rank stands out.

Usage: gpuprof script RECORDING -s processes.py > processes.csv
"""

import csv
import sys
from collections import defaultdict
from types import SimpleNamespace
from typing import DefaultDict, List, Tuple

rows: DefaultDict[Tuple[int, int], List[int]] = defaultdict(lambda: [0, 0])


def on_cpu(event: SimpleNamespace) -> None:
    rows[event.time_us // 10**6, event.pid][0] += event.period


def on_usage(event: SimpleNamespace) -> None:
    row = rows[event.time_us // 10**6, event.pid]
    row[1] = max(row[1], event.period)


def end() -> None:
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["second", "pid", "cpu_percent", "rss_bytes"])
    for (second, pid), (cpu, rss) in sorted(rows.items()):
        table.writerow([second, pid, round(cpu / 1e4), rss or ""])
