"""A thread that was running before CuPy was imported reuses a block that the main thread returned to the pool."""
from concurrent.futures import ThreadPoolExecutor


def fill(count):
    import cupy

    return int(cupy.full(count, 2, dtype=cupy.int32).get().sum())


with ThreadPoolExecutor(1) as executor:
    executor.submit(int).result()
    print(fill(1000), executor.submit(fill, 1001).result())
