"""Known amounts of memory and time, by line."""

import sys
import threading

from truth import burn, native, ready

hold, release, mark = native.hold, native.release, native.mark


def exact():
    for _ in range(2000):
        mark(100)  # @churn
    hold(0, 1001)  # @kept
    block = bytearray(70000)  # @object
    hold(1, 300000000)  # @at_peak
    release(1)
    del block
    hold(2, 200000000)  # @after_peak


def sampled():
    for _ in range(4096):
        for _ in range(32):
            mark(2048)  # @small
        mark(65536)  # @large


def without_gil():
    native.crunch(400)  # @no_gil


def time():
    burn(1.2)  # @sixty
    burn(0.6)  # @thirty
    burn(0.2)  # @ten
    thread = threading.Thread(target=without_gil)
    thread.start()
    burn(0.4)  # @with_gil
    thread.join()


# The first call through ctypes allocates for itself.
hold(3, 1), release(3), mark(1)
ready()
for name in sys.argv[1:]:
    globals()[name]()
