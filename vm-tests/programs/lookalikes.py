"""Compile functions that differ only in their names, and drop each, so that later ones get its addresses."""

import time


def use(number):
    scope = {}
    exec(compile(f"def made_{number}(): return bytearray(65_535)", "/generated.py", "exec"), scope)
    function = scope.pop(f"made_{number}")
    for _ in range(60):
        function()
        time.sleep(0.002)
    return id(function.__code__)


print(len({use(number) for number in range(10)}))
