// More of the mock driver: recent entry points, and invented ones that simulate those of a later release. The
// arguments are ignored, so they are not declared.
#include <cstdint>

#define ACCEPT(symbol) \
  int symbol() { return 0; }

extern "C" {

ACCEPT(cuCtxSynchronize_v2)
ACCEPT(cuLaunchGrid)
ACCEPT(cuLaunchHostFunc_v2)
ACCEPT(cuMemBatchDecompressAsync)
ACCEPT(cuMemPrefetchAsync_v2)
ACCEPT(cuMemcpy3DBatchAsync_v2)
ACCEPT(cuMemcpy3DWithAttributesAsync)
ACCEPT(cuMemcpyWithAttributesAsync)
ACCEPT(cuPointerSetAttribute)
ACCEPT(cuStreamBatchMemOp_v2)

// cuGetProcAddress gives a "_v9" for CUDA 14.
ACCEPT(cuEventRecord_v9)
ACCEPT(cuGraphExecUpdate_v9)
ACCEPT(cuGraphLaunch_v9)
ACCEPT(cuMemsetD8Async_v9)
ACCEPT(cuDeviceGetFuture)
ACCEPT(cuLaunchFuture)
ACCEPT(cuMemAllocFuture)
ACCEPT(cuMemFutureAsync)
ACCEPT(cuStreamWaitFuture)

int cuStreamBeginCapture_v2(void* stream, int mode);
int cuStreamBeginRecaptureToGraph(void* stream, int mode) { return cuStreamBeginCapture_v2(stream, mode); }
int cuStreamBeginFutureCapture(void* stream, int mode) { return cuStreamBeginCapture_v2(stream, mode); }

// The handle of a context is the number of its device.
int cuCtxGetDevice_v2(int* device, uintptr_t context) {
  *device = static_cast<int>(context);
  return 0;
}

}  // extern "C"
