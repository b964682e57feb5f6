"""Compute a tenth of the time, leak, and keep a cache of the last seconds, until its input ends."""

import collections
import select
import sys
import time

leaked, cache = [], collections.deque(maxlen=30)


def compute():
    end = time.thread_time() + 0.01
    while time.thread_time() < end:
        sum(range(1000))


print("ready", flush=True)
while not select.select([sys.stdin], [], [], 0.09)[0]:
    compute()
    leaked.append(b"x" * 500_000)  # @leak
    cache.append(b"y" * 1_000_000)  # @cache
