"""Die of a signal, in a second thread. Usage: crash.py SIGNAL"""

import ctypes
import sys
import threading

from truth import ready

library = ctypes.CDLL("./libcrash.so")


def step():
    library.die(int(sys.argv[1]), None)  # @die


ready()
threading.Thread(target=step).start()
