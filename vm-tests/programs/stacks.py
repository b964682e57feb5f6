"""Every shape of Python stack. Each prints what it should look like, and marks itself."""

import asyncio
import ctypes
import functools
import threading

from truth import here, native, ready

mark = native.mark


class Outer:
    class Inner:
        def __init__(self):
            mark(here())

        @property
        def value(self):
            mark(here())

        def __getitem__(self, index):
            mark(here())

        @staticmethod
        @functools.lru_cache(maxsize=None)
        def decorated():
            mark(here())


def closures():
    def local():
        mark(here())

    local()
    (lambda: mark(here()))()


def innermost_callback():
    mark(here())  # @callback


def outer_callback():
    native.call_back(ctypes.CFUNCTYPE(None)(innermost_callback))  # @second_call


def callbacks():
    native.call_back(ctypes.CFUNCTYPE(None)(outer_callback))  # @first_call
    sorted([1], key=lambda _: mark(here()))


def leaf_generator():
    yield
    mark(here())
    yield


def generators():
    def delegate():
        yield from leaf_generator()

    for _ in delegate():
        pass
    list(leaf_generator())


def comprehensions():
    [mark(here()) for _ in range(1)]
    {key: mark(here()) for key in range(1)}
    sum(mark(here()) or 0 for _ in range(1))


async def leaf_coroutine():
    await asyncio.sleep(0)
    mark(here())


async def coroutines():
    await leaf_coroutine()


def compiled():
    # Each is dropped before the next is made, so the allocator hands out the same addresses again.
    for number in range(40):
        scope = {"mark": mark, "here": here}
        source = "\n" * number + f"def made_{number}():\n    mark(here())\nmade_{number}()\n"
        exec(compile(source, f"<made {number}>", "exec"), scope)
        scope.clear()


def größe():
    def 計算():
        exec(compile("mark(here())", "<\U0001f40d>", "exec"))

    計算()


def recurse(depth):
    if depth:
        recurse(depth - 1)
    else:
        mark(here())


def handlers():
    try:
        raise ValueError
    except ValueError:
        mark(here())
    finally:
        mark(here())


def main():
    # Often enough for the interpreter to specialise these calls.
    for _ in range(30):
        inner = Outer.Inner()
        _ = inner.value, inner[0]
    inner.decorated()
    closures()
    callbacks()
    generators()
    comprehensions()
    asyncio.new_event_loop().run_until_complete(coroutines())
    compiled()
    größe()
    recurse(900)
    handlers()
    thread = threading.Thread(target=closures)
    thread.start()
    thread.join()


ready()
main()
