#include "recorder/agent/workspace.h"

#include <atomic>

namespace cudarr::agent {
namespace {

using protocol::kMemoryWindow;

// The driver refuses to copy to code, but a kernel may store there.
constexpr const char* kPatchKernelPtx = R"(
.version 7.0
.target sm_70
.address_size 64

.visible .entry cudarr_patch(.param .u64 destination, .param .u64 low, .param .u64 high) {
  .reg .u64 %to, %first, %second;
  ld.param.u64 %to, [destination];
  ld.param.u64 %first, [low];
  ld.param.u64 %second, [high];
  st.global.v2.u64 [%to], {%first, %second};
  ret;
}
)";

// Linux and the driver put a program's memory near 0x55... and 0x7f..., so ranges from here disturb none of it.
uint64_t get_next_window_hint() {
  static constinit std::atomic<uint64_t> next = 0x5a00'0000'0000;
  return next.fetch_add(kMemoryWindow);
}

bool is_window_aligned(uint64_t address) { return address % kMemoryWindow == 0; }

// Reserves a full window, since the driver puts a small range among the program's buffers regardless of the hint.
CUdeviceptr reserve_window(CallSequence& calls) {
  CUdeviceptr address = 0;
  if (!calls(get_driver().cuMemAddressReserve, &address, kMemoryWindow, 0, get_next_window_hint(), 0)) return 0;
  if (is_window_aligned(address)) return address;
  get_driver().cuMemAddressFree(address, kMemoryWindow);
  return calls(get_driver().cuMemAddressReserve, &address, kMemoryWindow, kMemoryWindow, 0, 0) ? address : 0;
}

std::optional<CUmemGenericAllocationHandle> create_memory(CallSequence& calls, uint64_t size) {
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = get_current_device()}};
  CUmemGenericAllocationHandle memory = 0;
  return calls(get_driver().cuMemCreate, &memory, size, &properties, 0) ? std::optional(memory) : std::nullopt;
}

}  // namespace

Workspace::~Workspace() {
  if (reserved_memory_) get_driver().cuMemRelease(*reserved_memory_);
  for (const auto& [address, size] : allocated_) {
    get_driver().cuMemUnmap(address, size);
    get_driver().cuMemAddressFree(address, kMemoryWindow);
  }
}

void Workspace::reserve() {
  CallSequence calls;
  get_stream(calls);
  get_patch_kernel(calls);
  if (!reserved_memory_) reserved_memory_ = create_memory(calls, protocol::kCodeBlockSize);
}

protocol::CommandResult Workspace::allocate(uint64_t size) {
  const CUmemLocation device{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = get_current_device()};
  const CUmemAccessDesc access{.location = device, .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CallSequence calls;
  const auto created = reserved_memory_ && size == protocol::kCodeBlockSize ? std::exchange(reserved_memory_, {})
                                                                            : create_memory(calls, size);
  if (!created) return {.error = calls.error()};
  const CUmemGenericAllocationHandle memory = *created;
  const CUdeviceptr address = reserve_window(calls);
  const bool mapped = calls(get_driver().cuMemMap, address, size, 0, memory, 0);
  if (calls(get_driver().cuMemSetAccess, address, size, &access, 1)) {
    allocated_.emplace_back(address, size);
  } else {
    if (mapped) get_driver().cuMemUnmap(address, size);
    if (address != 0) get_driver().cuMemAddressFree(address, kMemoryWindow);
  }
  get_driver().cuMemRelease(memory);  // The mapping retains the memory.
  return {DeviceAddress(address), calls.error()};
}

protocol::CommandResult Workspace::share(const Descriptor& file, uint64_t size) {
  constexpr int kMaxAttempts = 8;
  Mapping mapping;
  for (int attempt = 0; !mapping || !is_window_aligned(handle_to_integer(mapping.bytes().data())); ++attempt) {
    if (attempt == kMaxAttempts) return {.error = "the program has no free address range for it"};
    mapping = Mapping(file, size, get_next_window_hint());
  }
  void* start = mapping.bytes().data();
  CallSequence calls;
  CUdeviceptr address = 0;
  if (calls(get_driver().cuMemHostRegister, start, size, CU_MEMHOSTREGISTER_DEVICEMAP | CU_MEMHOSTREGISTER_PORTABLE))
    shared_.push_back(std::move(mapping));
  if (calls(get_driver().cuMemHostGetDevicePointer, &address, start, 0) && !is_window_aligned(address))
    calls.fail("this GPU cannot see host memory at the host's address");
  return {DeviceAddress(address), calls.error()};
}

CUstream Workspace::get_stream(CallSequence& calls) {
  if (stream_ == nullptr) calls(get_driver().cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
  return stream_;
}

CUfunction Workspace::get_patch_kernel(CallSequence& calls) {
  if (CUmodule module = nullptr;
      patch_kernel_ == nullptr && calls(get_driver().cuModuleLoadData, &module, kPatchKernelPtx))
    calls(get_driver().cuModuleGetFunction, &patch_kernel_, module, "cudarr_patch");
  return patch_kernel_;
}

protocol::CommandResult Workspace::upload(const Upload& upload) {
  CallSequence calls;
  calls(get_driver().cuMemcpyHtoDAsync, upload.address.value, upload.bytes.data(), upload.bytes.size(),
        get_stream(calls));
  calls(get_driver().cuStreamSynchronize, stream_);
  return {.error = calls.error()};
}

protocol::CommandResult Workspace::fill(const protocol::Fill& fill) {
  CallSequence calls;
  calls(get_driver().cuMemsetD8Async, fill.address.value, fill.byte, fill.size, get_stream(calls));
  calls(get_driver().cuStreamSynchronize, stream_);
  return {.error = calls.error()};
}

protocol::CommandResult Workspace::patch(const CodePatch& patch) {
  CallSequence calls;
  CodePatch values = patch;
  std::array<void*, 3> arguments{&values.address, &values.instruction[0], &values.instruction[1]};
  calls(get_driver().cuLaunchKernel, get_patch_kernel(calls), 1, 1, 1, 1, 1, 1, 0, get_stream(calls), arguments.data(),
        nullptr);
  calls(get_driver().cuStreamSynchronize, stream_);
  return {.error = calls.error()};
}

}  // namespace cudarr::agent
