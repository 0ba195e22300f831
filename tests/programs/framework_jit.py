"""Compiles a kernel at run time, leaves no file of it, and lets it fault. usage: framework_jit.py cubin|nvrtc|ptx"""
import ctypes
import pathlib
import subprocess
import sys
import tempfile

SOURCE = """extern "C" __global__ void poke(int* place) {
  place[threadIdx.x] = %d;
}
"""
PTX = b""".version 7.0
.target sm_70
.address_size 64
.visible .entry poke(.param .u64 place) {
  .reg .u64 %to;
  ld.param.u64 %to, [place];
  st.global.u32 [%to], 7;
  ret;
}
"""


def by_nvcc(source):
    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "kernel.cu").write_text(source)
        subprocess.run(["nvcc", "--cubin", "-arch", "sm_90", "kernel.cu"], cwd=folder, check=True)
        return pathlib.Path(folder, "kernel.cubin").read_bytes()


def by_nvrtc(source):
    nvrtc = ctypes.CDLL("libnvrtc.so.13")
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None) == 0
    assert nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(b"-arch=sm_90")) == 0
    nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
    cubin = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetCUBIN(program, cubin)
    return cubin.raw


def build(way):
    if way == "ptx":
        return PTX
    if way == "cubin":
        return by_nvcc(SOURCE % 7)
    by_nvrtc(SOURCE % 6)  # Another text under the same name.
    return by_nvrtc(SOURCE % 7)


if __name__ == "__main__":
    image = build(sys.argv[1])
    driver = ctypes.CDLL("libcuda.so.1")
    context, module, function, place = (ctypes.c_void_p() for _ in range(4))
    driver.cuInit(0)
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    driver.cuCtxSetCurrent(context)
    assert driver.cuModuleLoadData(ctypes.byref(module), image) == 0
    driver.cuModuleGetFunction(ctypes.byref(function), module, b"poke")
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(place))
    driver.cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, None, parameters, None)  # LAUNCH
    sys.exit(driver.cuCtxSynchronize() != 0)
