"""A transformer that trains on a GPU for gpu_check.py, with one fault or none. Usage: gpu_training.py FAULT

It says in a line of JSON when it is warm. After each line of its input it trains, and says how fast.
"""

import json
import sys
import time
from typing import Any

WORDS, WIDTH = 8000, 1024
KEPT_WORDS = 512
SECONDS = 10


class Sentences:
    def __init__(self, is_slow: bool) -> None:
        self.is_slow = is_slow

    def __len__(self) -> int:
        return 10**6

    def __getitem__(self, index: int) -> Any:
        import torch

        if self.is_slow:
            sum(range(1_000_000))  # starved-loop
        return torch.randint(WORDS, [1024])


def main(fault: str) -> None:
    import torch
    from torch import nn

    layer = nn.TransformerEncoderLayer(WIDTH, 8, 4 * WIDTH, batch_first=True)
    layers = nn.TransformerEncoder(layer, 6)
    model = nn.Sequential(nn.Embedding(WORDS, WIDTH), layers, nn.Linear(WIDTH, WORDS)).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    sentences: Any = Sentences(fault == "starved-loop")
    batches = iter(torch.utils.data.DataLoader(sentences, 32, num_workers=2, pin_memory=True))
    features, history = torch.ones(64 << 20 if fault == "pageable-copies" else 1), []

    def step() -> Any:
        tokens = next(batches).cuda(non_blocking=True)
        if fault == "pageable-copies":
            features.cuda()  # pageable-copies
        with torch.autocast("cuda", torch.bfloat16):
            logits = model(tokens)  # forward
            loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if fault == "growth":
            history.append(logits[0, :KEPT_WORDS].detach().clone())  # growth
        if fault == "cache-thrash":
            torch.cuda.empty_cache()  # cache-thrash
        return loss.item()

    for _ in range(5):
        step()
    seconds = None
    while True:
        print(json.dumps({"ready": True, "seconds": seconds}), flush=True)
        if not sys.stdin.readline():
            return
        start, steps = time.perf_counter(), 0
        while time.perf_counter() < start + SECONDS:
            step()
            steps += 1
        seconds = (time.perf_counter() - start) / steps


if __name__ == "__main__":
    main(sys.argv[1])
