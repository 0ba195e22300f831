"""Two children of multiprocessing use the GPU through CuPy, one forked and one spawned. Their parent does not."""
import multiprocessing


def work(count):
    import cupy

    assert cupy.arange(count).get()[-1] == count - 1


if __name__ == "__main__":
    children = [multiprocessing.get_context(way).Process(target=work, args=(100,)) for way in ("fork", "spawn")]
    for child in children:
        child.start()
    for child in children:
        child.join()
        assert child.exitcode == 0
