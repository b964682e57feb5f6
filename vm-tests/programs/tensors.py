"""Tensors of known sizes on the CPU, and one that cannot be had."""

import os

import torch
from truth import ready

torch.ones(1)
ready()
kept = torch.empty(1000, dtype=torch.uint8)  # @kept
for _ in range(500):
    torch.empty(512, dtype=torch.uint8)  # @churn
large = torch.empty(30_000_000, dtype=torch.uint8)  # @at_peak
double = large.to(torch.int16)  # @also_at_peak
try:
    torch.empty(1 << 60, dtype=torch.uint8)  # @too_large
except RuntimeError:
    print("caught", flush=True)
del large, double
after = torch.empty(1 << 20, dtype=torch.uint8)  # @after_peak
os._exit(0)
