"""One rank of a distributed job, whose slow dataset is read by workers that live for about 200 ms."""

import ctypes
import os
import time

import torch
import torch.distributed

usleep = ctypes.CDLL(None).usleep


class SlowData(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        # time.sleep fixes its end first, so it sleeps less if the thread is preempted on the way.
        usleep(50000)  # @sleep
        end = time.process_time() + 0.05
        while time.process_time() < end:
            torch.rand(20000).sort()  # @prepare
        return torch.rand(8)


def announce(_):
    os.write(1, f"worker {os.environ['RANK']} {os.getpid()}\n".encode())


torch.set_num_threads(1)
torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
loader = torch.utils.data.DataLoader(SlowData(), num_workers=2, worker_init_fn=announce)
torch.distributed.barrier()
os.write(1, b"ready\n")
while not os.path.exists("go"):
    time.sleep(0.01)
for _ in range(5):
    for batch in loader:  # @next_batch
        model(batch).sum().backward()
torch.distributed.destroy_process_group()
