"""A graph computes a bad index into a temporary, which PyTorch frees during the capture and keeps for each replay."""
import torch

table = torch.ones(1000, 64, device="cuda")
tokens = torch.zeros(8, dtype=torch.long, device="cuda")
torch.index_select(table, 0, tokens + 1)
torch.cuda.synchronize()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    rows = torch.index_select(table, 0, tokens + 1)
graph.replay()
tokens.fill_(4999)
graph.replay()  # LAUNCH
torch.cuda.synchronize()
