"""Trains until SIGTERM, whose handler saves a checkpoint."""
import signal
import sys

import torch


def save_checkpoint(number, frame):
    torch.save(weights.cpu(), sys.argv[1])
    print("saved", torch.load(sys.argv[1]).sum().item() > 0)
    sys.exit(0)


signal.signal(signal.SIGTERM, save_checkpoint)
weights = torch.ones(4096, 4096, device="cuda")
for step in range(100_000):
    weights = (weights * 2).clamp(max=1)
    if step == 5:
        print("launched", flush=True)
