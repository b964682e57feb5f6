"""Every 40th step is slow, for a checkpoint to storage that is as slow as the 40 steps together."""

# expect: kind=slow-steps
import io
import itertools
import time

import torch

torch.set_num_threads(1)


class SlowStore(io.BytesIO):
    def flush(self):
        time.sleep(time.monotonic() - saved_at)  # HERE


net = torch.nn.Sequential(torch.nn.Linear(512, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 1))
optimizer = torch.optim.SGD(net.parameters(), 1e-4)
saved_at = time.monotonic()
for step in itertools.count():
    net(torch.randn(512, 512)).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 40 == 39:
        store = SlowStore()
        torch.save(net.state_dict(), store)  # HERE
        store.flush()  # HERE
        saved_at = time.monotonic()
    if step == 3:
        saved_at = time.monotonic()  # The first steps import for seconds.
        print("ready", flush=True)
