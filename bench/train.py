"""Trains a small transformer for ten steps, and prints each loss exactly. usage: train.py eager|compiled"""

import os
import sys

import torch
import torch.nn.functional as F
from torch import nn

WORDS, WIDTH, HEADS, LAYERS, BATCH, LENGTH = 1000, 128, 4, 2, 8, 64


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.norm1(x)).view(BATCH, LENGTH, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm2(x))


def main() -> None:
    # Two native runs must agree, in their losses and in their launches, before a recorded one can.
    os.environ.update(CUBLAS_WORKSPACE_CONFIG=":4096:8", TORCHINDUCTOR_DETERMINISTIC="1")
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(0)
    layers = (Layer() for _ in range(LAYERS))
    model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *layers, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS)).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    forward = model
    if sys.argv[1] == "compiled":
        forward = torch.compile(model, options={"triton.cudagraphs": True, "triton.autotune_pointwise": False})
    text = torch.randint(WORDS, (BATCH, LENGTH + 1)).cuda()
    for step in range(10):
        optimizer.zero_grad()
        loss = F.cross_entropy(forward(text[:, :-1].contiguous()).flatten(0, 1), text[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        print("step", step, "loss", loss.item().hex())


if __name__ == "__main__":
    main()
