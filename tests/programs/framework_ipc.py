"""A child uses its parent's tensor through CUDA IPC, and again after it has let go of it."""
from types import SimpleNamespace

import torch
import torch.multiprocessing


def work(queue):
    shared = queue.get()
    print("total", shared.sum().item(), flush=True)
    stale = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=shared.__cuda_array_interface__), device="cuda")
    del shared  # FREE
    stale.add_(1)  # LAUNCH
    torch.cuda.synchronize()


if __name__ == "__main__":
    spawner = torch.multiprocessing.get_context("spawn")
    queue = spawner.Queue()
    child = spawner.Process(target=work, args=(queue,))
    child.start()
    tensor = torch.ones(1 << 23, device="cuda")
    torch.cuda.synchronize()
    queue.put(tensor)
    child.join()
