"""Give its frames a cycle, and its code absurd lengths, while it computes. For CPython 3.11."""

import contextlib
import ctypes
import sys

from truth import burn


@contextlib.contextmanager
def overwritten(address, value):
    word = ctypes.c_uint64.from_address(address)
    saved, word.value = word.value, value
    yield
    word.value = saved


def cyclic():
    frame = ctypes.c_uint64.from_address(id(sys._getframe()) + 24).value
    previous = ctypes.c_uint64.from_address(frame + 48)
    saved, previous.value = previous.value, frame
    for _ in range(10_000_000):
        pass
    previous.value = saved


for attribute in ("co_linetable", "co_qualname", "co_filename"):
    for length in (2**62, 2**64 - 1, 5 << 20):
        code = compile("burn(0.05)", f"lie{length}", "exec").replace(co_qualname=f"name{length}")
        with overwritten(id(getattr(code, attribute)) + 16, length):
            exec(code)
cyclic()
burn(0.3)  # @honest
