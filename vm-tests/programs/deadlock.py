"""Two threads that each hold the lock that the other wants, a third that spins, and a child that sleeps."""

import os
import threading
import time

left, right, both_hold_one = threading.Lock(), threading.Lock(), threading.Barrier(3)


def left_first():
    with left:
        both_hold_one.wait()
        right.acquire()  # @wants_right


def right_first():
    with right:
        both_hold_one.wait()
        left.acquire()  # @wants_left


def spin():
    while True: pass  # noqa: E701  # fmt: skip  # @spin


if os.fork() == 0:
    time.sleep(1000)  # @child
for function in (left_first, right_first):
    threading.Thread(target=function).start()
both_hold_one.wait()
time.sleep(0.2)
print("ready", flush=True)
spin()
