"""Starts PyTorch's profiler, and goes on."""
import torch

with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
    total = torch.ones(8, device="cuda").add(1).cpu().sum().item()
print("total", total)
