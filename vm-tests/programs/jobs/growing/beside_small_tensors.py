"""Small tensors leak too, but the process grows far faster than they do."""

# expect: kind=growth verdict=leak place=memory
# mention: payloads
import time

import torch

scores, payloads = [], []
print("ready", flush=True)
while True:
    scores.append(torch.ones(4096))
    payloads.append(b"x" * (400_000 + len(scores) % 2))  # HERE
    time.sleep(0.03)
