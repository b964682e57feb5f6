"""Print real line tables, each with the line of every instruction as Python itself gives it."""

import argparse
import dis
import inspect
import json
import typing


def lines(code):
    if hasattr(code, "co_lines"):
        return [(at, line) for start, end, line in code.co_lines() if line for at in range(start, end, 2)]
    starts, line, found = dict(dis.findlinestarts(code)), None, []
    for at in range(0, len(code.co_code), 2):
        line = starts.get(at, line)
        found.append((at, line))
    return found


def show(code):
    table = code.co_linetable if hasattr(code, "co_linetable") else code.co_lnotab
    print(json.dumps([code.co_firstlineno, list(table), lines(code)]))
    for constant in code.co_consts:
        if hasattr(constant, "co_code"):
            show(constant)


LONG_JUMPS = "def f(x):\n    while x:" + "\n" * 700 + "        x = g(" + "x + 1, " * 200 + "\n" * 300 + "x)\n"

for source in [inspect.getsource(argparse), inspect.getsource(typing), LONG_JUMPS]:
    show(compile(source, "", "exec"))
