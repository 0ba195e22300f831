"""NCCL sends a tensor to this same rank, and then one that has been freed."""
from types import SimpleNamespace

import torch
import torch.distributed as dist

dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
received = torch.zeros(1 << 24, device="cuda")
sent = torch.ones(1 << 24, device="cuda")
dist.all_to_all([received], [sent])  # With one rank, all_to_all_single would be a copy, and run no kernel.
print("total", received.sum().item(), flush=True)

stale = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=sent.__cuda_array_interface__), device="cuda")
del sent
torch.cuda.empty_cache()
dist.all_to_all([received], [stale])  # LAUNCH
torch.cuda.synchronize()
