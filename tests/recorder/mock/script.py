"""Calls the mock driver from Python. usage: script.py DRIVER SCENARIO. Each launch passes the number of its line."""
import ctypes
import sys
import threading

driver = ctypes.CDLL(sys.argv[1])
driver.cuInit(0)
kernel = ctypes.c_void_p()
driver.cuModuleGetFunction(ctypes.byref(kernel), None, b"first")

HELPER = """
def launch(line):
    values = [ctypes.c_uint64(0), ctypes.c_int(line)]
    driver.cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, None, (ctypes.c_void_p * 2)(*map(ctypes.addressof, values)), None)

def _engine_run_backward(line, started=threading.Lock(), done=threading.Lock()):
    def work():
        ctypes.CDLL(None).prctl(15, b"pt_autograd_0")
        while sys._current_frames()[waiter].f_code.co_name != "_engine_run_backward":
            pass
        launch(line)
        done.release()
    waiter = threading.get_ident()
    done.acquire()
    threading.Thread(target=work).start()
    done.acquire()
"""
exec(compile(HELPER, "/venv/lib/python3/site-packages/torch/helper.py", "exec"))  # noqa: S102
launch, backward = globals()["launch"], globals()["_engine_run_backward"]


def get_line_number():
    return sys._getframe(1).f_lineno


def größe_向量():
    yield launch(get_line_number())


def stacks():
    for _ in range(3):
        launch(get_line_number())
        launch(get_line_number())
    next(größe_向量())
    thread = threading.Thread(target=lambda: launch(get_line_number()))
    thread.start()
    thread.join()
    backward(get_line_number())
    for line in (1, 2, 3):  # Code objects that are freed, so that the next has the same address.
        exec(compile("\n" * (line - 1) + "launch(get_line_number())", "<cell>", "exec"))  # noqa: S102
    exec("launch(line)", {"launch": launch, "line": get_line_number()})  # noqa: S102


def suballocations():
    base = ctypes.c_uint64()
    driver.cuMemAlloc_v2(ctypes.byref(base), ctypes.c_size_t(4096))
    log_suballocation = ctypes.CDLL(None).cudarr_log_suballocation
    for offset, size in ((0, 100), (512, 200), (0, 0), (256, 512), (8192, 8)):
        log_suballocation(ctypes.c_uint64(base.value + offset), ctypes.c_uint64(size))
    driver.cuMemFree_v2(base)


globals()[sys.argv[2]]()
