"""Loops that time themselves. Usage: steps.py LOOP. Each prints the seconds of its parts, as JSON."""

import collections
import contextlib
import json
import sys
import time

seconds = collections.Counter()


@contextlib.contextmanager
def timed(part):
    start = time.perf_counter()
    yield
    seconds[part] += time.perf_counter() - start


def ready():
    print("ready", flush=True)
    sys.stdin.readline()
    seconds.clear()


def make_model():
    import torch
    from torch import nn

    class Block(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.norm = nn.LayerNorm(256)
            self.mlp = nn.Sequential(nn.Linear(256, width), nn.GELU(), nn.Linear(width, 256))

        def forward(self, x):
            return x + self.mlp(self.norm(x))  # @forward

    torch.set_num_threads(1)
    return nn.Sequential(collections.OrderedDict(h=nn.Sequential(*map(Block, [256, 256, 2048, 256]))))


def training():
    import torch

    class Remote(torch.utils.data.Dataset):
        def __len__(self):
            return 121

        def __getitem__(self, index):
            time.sleep(0.01)
            return torch.ones(512, 256)

    model, batches = make_model(), iter(torch.utils.data.DataLoader(Remote()))
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(121):
        with timed("data"):
            batch = next(batches)
        with timed("forward"), torch.profiler.record_function("the model"):
            loss = torch.nn.functional.mse_loss(model(batch), batch)  # @loss
        with timed("backward"):
            loss.backward()
        with timed("optimizer"):
            optimizer.step()
            optimizer.zero_grad()
        if step == 0:
            ready()


def inference():
    import torch

    model, batch = make_model(), torch.ones(512, 256)
    ready()
    with torch.no_grad():
        for _ in range(200):
            with timed("step"):
                model(batch)
                time.sleep(0.005)


def checkpointed():
    import torch.utils.checkpoint

    class Model(torch.nn.Module):
        def forward(self, x):
            return torch.utils.checkpoint.checkpoint(self.block, x, use_reentrant=False)

    model = Model()
    model.block = make_model()
    for step in range(30):
        model(torch.ones(512, 256)).sum().backward()
        if step == 0:
            ready()


def simulate():
    sum(range(1_500_000))


def plain():
    ready()
    for _ in range(60):
        with timed("step"):
            simulate()  # @simulate
            time.sleep(0.03)


globals()[sys.argv[1]]()
print(json.dumps(seconds))
