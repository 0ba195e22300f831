"""Runs kernels of NVIDIA's libraries, and prints a checksum of each result. All of them are deterministic."""
import zlib

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel


def show(name, result):
    print(name, zlib.crc32(result.cpu().contiguous().view(torch.uint8).numpy()))


torch.manual_seed(0)
torch.backends.cudnn.deterministic = True
square = torch.randn(200, 200, device="cuda")
heads = torch.randn(2, 4, 256, 64, device="cuda", dtype=torch.bfloat16)

show("fft", torch.fft.fft2(square))
show("solve", torch.linalg.solve(square, square.t()))
show("sort", square.flatten().sort().values)
show("convolution", F.conv2d(heads, heads[:, :, :3, :3]))
for backend in (SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION):
    with sdpa_kernel(backend):
        show(backend.name, F.scaled_dot_product_attention(heads, heads, heads, is_causal=True))
