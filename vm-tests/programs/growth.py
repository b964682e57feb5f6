"""Programs whose memory grows for a known reason, or does not grow. Each runs until it is killed."""

import collections
import itertools
import mmap
import os
import sys
import time

from truth import native, ready


def steps():
    """A hundred a second, once the test has attached."""
    ready()
    for step in itertools.count():
        yield step
        time.sleep(0.01)


def c_library():
    for _ in steps():
        native.lose(150, 100)  # @c_library


def small_objects():
    kept = []
    for step in steps():
        kept.extend((step, number + 0.5) for number in range(400))  # @small_objects
        sum(len(str(number)) for number in range(400))


def arrays():
    import numpy

    kept = []
    for _ in steps():
        scratch = numpy.ones(50_000)
        kept.append(scratch[:10_000] * 2)  # @arrays


def training(keep=False):
    import torch

    torch.set_num_threads(1)
    model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.001)
    batch, losses = torch.rand(64, 256), []

    def step():
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        return model(batch).square().mean()  # @losses

    for _ in range(20):
        step()
    for _ in steps():
        loss = step()
        losses.append(loss if keep else loss.item())
        # At full speed it makes nearly as many tensors as the default cap allows.
        time.sleep(0.02)


def losses():
    training(keep=True)


def bounded_cache():
    cache = collections.deque(maxlen=250)
    for _ in steps():
        cache.append(b"x" * 100_000)  # @bounded_cache


def mapped_file():
    with open("data", "wb") as file:
        file.write(bytes(100 << 20))
    with open("data", "rb") as file:
        data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    for step in steps():
        data[step * 65536 : (step + 1) * 65536]  # @mapped_file


def shared_segments():
    kept = []
    for _ in steps():
        kept.append(mmap.mmap(-1, 65536))
        kept[-1].write(bytes(65536))  # @shared_segments


def forked_workers():
    dataset = [str(number) * 8 for number in range(1_500_000)]
    ready()
    if os.fork() and os.fork():
        os.wait()
    for start in range(0, len(dataset), 1000):
        sum(len(item) for item in dataset[start : start + 1000])  # @forked_workers
        time.sleep(0.01)


def hidden_in_churn():
    import numpy

    kept = []
    for _ in steps():
        numpy.ones(5_000_000).sum()
        for number in range(2000):
            bytes(1000 + number)
        kept.append(b"x" * 150_000)  # @hidden_in_churn


def steady():
    for step in steps():
        {str(number): [number] * (step % 50) for number in range(3000)}


def until_killed():
    kept = []
    for _ in steps():
        kept.append(b"x" * 1_000_000)  # @until_killed


def slowly_until_killed():
    kept = []
    for _ in steps():
        kept.append(b"x" * 150_000)


globals()[sys.argv[1]]()
