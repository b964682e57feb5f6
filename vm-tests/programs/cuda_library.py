"""The stand-in CUDA libraries, through ctypes."""

import ctypes
import os

library = ctypes.CDLL(os.path.join(os.path.dirname(os.path.abspath(__file__)), "libkernels.so"))


class Dim3(ctypes.Structure):
    _fields_ = [(axis, ctypes.c_uint) for axis in "xyz"]


ONE = Dim3(1, 1, 1)


def convert(value):
    if isinstance(value, int):
        return ctypes.c_uint64(value)
    return value.encode() if isinstance(value, str) else value


def call(function):
    return lambda *values: function(*map(convert, values))


def function(name):
    return call(getattr(library, name))


def address_in(name):
    return ctypes.c_void_p.in_dll(library, name)
