"""Give its frames a cycle, and its code absurd lengths and names, while it computes. For CPython 3.11."""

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


def address_of(frame):
    return ctypes.c_uint64.from_address(id(frame) + 24).value


def cyclic(is_inner=False):
    """Its outer call is given the inner one for a caller."""
    if not is_inner:
        return cyclic(True)
    previous = ctypes.c_uint64.from_address(address_of(sys._getframe(1)) + 48)
    saved, previous.value = previous.value, address_of(sys._getframe())
    for _ in range(30_000_000):
        pass
    previous.value = saved


def its_own_caller():
    frame = address_of(sys._getframe())
    previous = ctypes.c_uint64.from_address(frame + 48)
    saved, previous.value = previous.value, frame
    for _ in range(30_000_000):
        pass
    previous.value = saved


for attribute in ("co_linetable", "co_qualname", "co_filename"):
    for length in (2**62, 2**64 - 1, 5 << 20):
        code = compile("burn(0.05)", f"lie{length}", "exec").replace(co_qualname=f"name{length}")
        with overwritten(id(getattr(code, attribute)) + 16, length):
            exec(code)
# Each of these relative names is looked up, and holds NULs.
for number in range(20):
    exec(compile("burn(0.03)", "", "exec").replace(co_filename="\0" * 900 + f"{number}/" * 20 + "a.py"))
cyclic()
its_own_caller()
burn(0.3)  # @honest
