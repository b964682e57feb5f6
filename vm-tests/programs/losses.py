"""Train from a fixed seed, and print every bit of each loss. Usage: losses.py WORKLOAD STEPS"""

import runpy
import sys

import torch

cross_entropy = torch.nn.functional.cross_entropy


def printing(*arguments):
    loss = cross_entropy(*arguments)
    print("loss", loss.item().hex())
    return loss


torch.nn.functional.cross_entropy = printing
torch.manual_seed(0)
runpy.run_path(sys.argv[1])["main"](int(sys.argv[2]))
