"""Two lists as a snapshot may read them as they are freed: with a stale pointer, and any capacity."""

import ctypes
import os
import sys


def tear(items, start):
    # A list has a reference count, a type and a length before these two.
    (ctypes.c_size_t * 2).from_address(id(items) + 24)[:] = [start, 8 << 20]


with open("/proc/self/maps") as maps:
    lowest = int(maps.readline().split("-")[0], 16)
without_items, before_the_program = [], []
tear(without_items, 0)
tear(before_the_program, lowest - 4096)
kept = bytearray(b"x" * (2 << 20))
print("ready", flush=True)
sys.stdin.readline()
os._exit(0)
