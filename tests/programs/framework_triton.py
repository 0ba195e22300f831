"""A Triton kernel gathers rows by an index, one of which is far outside the table."""
import torch
import triton
import triton.language as tl


@triton.jit
def gather(out, table, rows, WIDTH: tl.constexpr):
    row = tl.load(rows + tl.program_id(0))
    columns = tl.arange(0, WIDTH)
    values = tl.load(table + row * WIDTH + columns)  # FAULT
    tl.store(out + tl.program_id(0) * WIDTH + columns, values)


table = torch.ones(16, 128).cuda()
rows = torch.tensor([1, 2, 1 << 32, 3]).cuda()
out = torch.empty(4, 128, device="cuda")
gather[(4,)](out, table, rows, 128)  # LAUNCH
torch.cuda.synchronize()
