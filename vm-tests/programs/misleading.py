"""Run code that claims to come from each of these files, once the library's own path is a FIFO."""

import os
import sys

from truth import burn, native, ready

os.unlink("libnative.so")
os.mkfifo("libnative.so")
ready()
for path in sys.argv[1:]:
    exec(compile("burn(0.1)", path, "exec"), {"burn": burn})
native.crunch(100)
