"""Fails an assert deep inside PyTorch. usage: framework_asserts.py sampling|inductor"""
import sys

import torch


def sampling():  # The kernel gets its message by value, and keeps it on the stack.
    torch.multinomial(torch.full((4, 500), float("nan"), device="cuda"), 1)  # SAMPLING


def inductor():  # The launch is made by generated code that has no file.
    lookup = torch.compile(lambda table, ids: table[ids + 1].sum(1))  # INDUCTOR
    lookup(torch.ones(50, 16, device="cuda"), torch.arange(10, 50, device="cuda"))


globals()[sys.argv[1]]()
torch.cuda.synchronize()
