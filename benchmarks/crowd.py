"""PyTorch training among 200 processes, of which two a second are replaced, until its input ends."""

import itertools
import json
import random
import select
import subprocess
import sys
import time


def serve() -> None:
    cache: dict[int, object] = {}
    for turn in itertools.count():
        cache[turn % 50] = json.loads(json.dumps([{"key": key, "text": "x" * key} for key in range(200)]))
        time.sleep(random.uniform(0.5, 1.5))


def start(number: int) -> "subprocess.Popen[bytes]":
    return subprocess.Popen([sys.executable, __file__, "serve"] if number % 2 else ["sleep", "infinity"])


def main() -> None:
    training = subprocess.Popen([sys.executable, "workloads/train.py", "1000000"])
    others = [start(number) for number in range(198)]
    print("ready", flush=True)
    while not select.select([sys.stdin], [], [], 0.5)[0] and training.poll() is None:
        number = random.randrange(len(others))
        others[number].kill()
        others[number].wait()
        others[number] = start(number)
    for process in [training, *others]:
        process.kill()
        process.wait()


if __name__ == "__main__":
    serve() if sys.argv[1:] else main()
