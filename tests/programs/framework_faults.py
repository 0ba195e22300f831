"""Makes a library's kernel access an address that comes from a bad index. usage: framework_faults.py ctc_loss|sparse"""
import sys

import torch


def run_ctc_loss():  # PyTorch does not check the labels.
    labels = torch.tensor([[1, 2, 3], [2, 1 << 40, 1]])
    lengths = torch.tensor([3, 3])
    torch.nn.functional.ctc_loss(torch.zeros(8, 2, 4).cuda(), labels.cuda(), [8, 8], lengths.tolist())


def run_sparse():  # cuSPARSE does not check the column indices.
    columns = torch.arange(512, dtype=torch.int32) % 64
    columns[301] = 2_000_000_000
    row_offsets = torch.arange(0, 513, 8, dtype=torch.int32)
    values = torch.ones(512).cuda()
    matrix = torch.sparse_csr_tensor(row_offsets.cuda(), columns.cuda(), values, (64, 64), check_invariants=False)
    torch.mv(matrix, torch.ones(64).cuda())


globals()["run_" + sys.argv[1]]()
torch.cuda.synchronize()
