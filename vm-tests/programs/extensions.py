"""Stacks that pass through Cython, and stacks of greenlets."""

import ctypes

import compiled
import greenlet
from truth import here, native, ready


def from_cython():
    native.mark(here())  # @from_cython


def callback():
    native.mark(here())  # @in_greenlet


def in_greenlet():
    native.call_back(ctypes.CFUNCTYPE(None)(callback))
    first.switch()
    native.call_back(ctypes.CFUNCTYPE(None)(callback))


def start(*others):
    for other in others:
        other.switch()
    native.mark(here())


def main():
    compiled.relay(from_cython)  # @into_cython
    others = greenlet.greenlet(in_greenlet), greenlet.greenlet(in_greenlet)
    # They start deep in the native stack, and go on when it has become shallow.
    native.call_back(ctypes.CFUNCTYPE(None)(lambda: start(*others)))
    start(*others)


first = greenlet.getcurrent()
ready()
main()
