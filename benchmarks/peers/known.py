"""Uses 3.0, 1.8 and 1.2 seconds of CPU time, and keeps 64, 128 and 256 MiB in blocks of three sizes."""

import ctypes
import time

native = ctypes.CDLL("./libknown.so")


def py_first() -> None:
    end = time.thread_time() + 3
    while time.thread_time() < end:
        for _ in range(50_000):
            pass


def py_second() -> None:
    native.c_second()


def py_third() -> None:
    native.c_third()


def py_small() -> None:
    native.c_small()


def py_medium() -> None:
    native.c_medium()


def py_large() -> None:
    native.c_large()


for part in (py_small, py_medium, py_large, py_first, py_second, py_third):
    part()
