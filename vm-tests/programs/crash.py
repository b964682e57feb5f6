"""Die of a signal, in a second thread. Usage: crash.py SIGNAL"""

import ctypes
import sys
import threading
import time

from truth import ready

library = ctypes.CDLL("./libcrash.so")


def step():
    # faulthandler can itself fault on the frames of a thread that still runs.
    time.sleep(0.2)
    library.die(int(sys.argv[1]), None)  # @die


ready()
threading.Thread(target=step).start()
