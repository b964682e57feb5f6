"""Small results are kept, and each one pins the hole of a large temporary: the process grows far faster than its tensors."""

# expect: kind=growth verdict=fragmentation
# mention: results
import time

import torch

torch.set_num_threads(1)
torch.ones(300_000_000)  # An earlier peak is no excuse.


def predict():
    scores = torch.ones(256, 1000) * 2  # HERE
    return scores.softmax(1).argmax(1)  # HERE


results = []
print("ready", flush=True)
while True:
    results.append(predict())  # HERE
    time.sleep(0.03)
