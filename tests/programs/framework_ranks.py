"""Under torchrun, rank 1 fails an assert in its backward pass while rank 0 waits for it."""
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
weights = torch.ones(10, device="cuda", requires_grad=True)
index = torch.tensor([3]).cuda()
loss = weights.gather(0, index).sum()
torch.cuda.synchronize()
dist.barrier()
if dist.get_rank() == 1:
    index.data.fill_(10)
loss.backward()  # LAUNCH
torch.cuda.synchronize()
dist.barrier()
