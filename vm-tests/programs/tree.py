"""A child by every means. Each prints the stack that it should be seen under."""

import multiprocessing
import os
import subprocess
import sys
import time

from truth import here, native, ready


def work(name):
    # Probes reach a new process a moment after it starts.
    native.crunch(200)
    print("child", name, os.getpid(), flush=True)
    native.mark(here())
    sys.stdout.flush()


def daemonise():
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            time.sleep(0.5)
            work("daemon")
        os._exit(0)
    os.wait()


def main():
    ready()
    for method in ("fork", "spawn", "forkserver"):
        child = multiprocessing.get_context(method).Process(target=work, args=(method,))
        child.start()
        child.join()
    wrapped = f"RANK=3 SECRET=hunter2 exec {sys.executable} {__file__} wrapped"
    subprocess.run(["sh", "-c", wrapped], check=True)
    subprocess.run(["./cpu", "kernel"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
    daemonise()


if __name__ == "__main__":
    work(sys.argv[1]) if sys.argv[1:] else main()
