"""A Numba kernel, with no option that asks for lines, reads far outside an array."""
import numpy as np
from numba import cuda

np.row_stack = np.vstack  # NumPy 2.5 dropped it, and numba-cuda still looks for it.


@cuda.jit
def gather(out, table, rows):
    i = cuda.grid(1)
    out[i] = table[rows[i]]  # FAULT


rows = np.arange(64)
rows[40] = 1 << 38
arrays = [cuda.to_device(array) for array in (np.zeros(64), np.ones(64), rows)]
gather[1, 64](*arrays)  # LAUNCH
cuda.synchronize()
