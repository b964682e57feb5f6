"""Programs with one well-known fault each. Usage: findings.py FAULT"""

import itertools
import json
import os
import sys
import threading
import time
import zlib

from truth import burn, native, ready


def in_threads(count, work):
    threads = [threading.Thread(target=work) for _ in range(count)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()


def gil_contention():
    ready()
    in_threads(2, lambda: burn(0.8))


def keep_to_one_cpu():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def neighbour():
    """It takes the CPU that the crowded programs use."""
    keep_to_one_cpu()
    ready()
    burn(60)


def crowded_threads():
    """Its threads seldom need the GIL, but whichever has it is kept off the CPU."""
    keep_to_one_cpu()
    os.nice(15)
    ready()
    end = time.monotonic() + 4

    def work():
        while time.monotonic() < end:
            burn(0.005)
            time.sleep(0.2)

    in_threads(4, work)


def oversubscribed():
    noise = os.urandom(1 << 20)
    ready()
    end = time.monotonic() + 2
    in_threads(
        3 * os.cpu_count(),
        lambda: [zlib.crc32(zlib.compress(noise)) for _ in iter(lambda: time.monotonic() < end, False)],
    )


def churn():
    ready()
    for _ in range(600_000):
        bytes(1000)  # @churn


def encoding():
    """It allocates all the time, but that is a small part of its work."""
    ready()
    for number in range(10_000):
        json.dumps({str(key): [key, number] for key in range(200)})


def page_churn():
    ready()
    for _ in range(40):
        b"x" * (100 << 20)  # @page_churn


def starved_loop():
    import torch

    class Slow(torch.utils.data.Dataset):
        def __len__(self):
            return 20

        def __getitem__(self, index):
            time.sleep(0.1)  # @starved_loop
            return index

    ready()
    for _ in torch.utils.data.DataLoader(Slow(), num_workers=1):
        burn(0.01)
    os._exit(0)


def crowded_workers():
    """Its items take a tenth of a step's time, but its worker is kept off the CPU."""
    import torch

    class Quick(torch.utils.data.Dataset):
        def __len__(self):
            return 30

        def __getitem__(self, index):
            burn(0.007)
            return index

    keep_to_one_cpu()
    batches = iter(torch.utils.data.DataLoader(Quick(), num_workers=1, worker_init_fn=lambda _: os.nice(15)))
    ready()
    for _ in itertools.islice(batches, 25):
        time.sleep(0.07)
    os._exit(0)


def sync_in_loop():
    from cuda_library import library

    ready()
    for _ in range(100):
        library.stand_in_work(10_000)
        library.cudaStreamSynchronize(0)  # @sync_in_loop


def growth():
    ready()
    kept = []
    for _ in range(350):
        kept.append(b"x" * 300_000)  # @growth
        time.sleep(0.02)


def nothing():
    ready()
    native.crunch(1000)


globals()[sys.argv[1].replace("-", "_")]()
