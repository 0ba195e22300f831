#include "recorder/agent/transfers.h"

#include "recorder/agent/driver.h"

namespace cudarr::agent {
namespace {

bool is_on_host(CUdeviceptr address) {
  if (address == 0) return false;
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned type = 0;  // Stays so for memory that the driver does not know.
  void* attribute_value = &type;
  get_driver().cuPointerGetAttributes(1, &attribute, &attribute_value, address);
  return type != CU_MEMORYTYPE_DEVICE && type != CU_MEMORYTYPE_UNIFIED;
}

CopyKind get_copy_kind(bool to_host, bool from_host) {
  if (from_host) return to_host ? CopyKind::kHostToHost : CopyKind::kHostToDevice;
  return to_host ? CopyKind::kDeviceToHost : CopyKind::kDeviceToDevice;
}

struct CopyEndpoint {
  CUmemorytype type;
  const void* host;
  CUdeviceptr device;
  size_t x, y, pitch;
  size_t z = 0, height = 0;

  bool is_host_memory() const {
    return type == CU_MEMORYTYPE_HOST || (type == CU_MEMORYTYPE_UNIFIED && is_on_host(device));
  }
  bool has_gaps(size_t rows) const { return type != CU_MEMORYTYPE_ARRAY && height != rows; }
  DeviceAddress get_slice_address(size_t index) const {
    if (type == CU_MEMORYTYPE_ARRAY) return {};
    const uint64_t base = type == CU_MEMORYTYPE_HOST ? handle_to_integer(host) : device;
    return DeviceAddress(base + ((((z + index) * height) + y) * pitch) + x);
  }
};

std::vector<Copy> split_into_copies(const CopyEndpoint& to, const CopyEndpoint& from, size_t width, size_t height,
                                    size_t depth) {
  const CopyKind kind = get_copy_kind(to.is_host_memory(), from.is_host_memory());
  const size_t slices_per_copy = to.has_gaps(height) || from.has_gaps(height) ? 1 : depth;
  std::vector<Copy> copies;
  for (size_t z = 0; z < depth; z += slices_per_copy)
    copies.push_back({kind, to.get_slice_address(z), from.get_slice_address(z), width, height * slices_per_copy,
                      to.pitch, from.pitch});
  return copies;
}

}  // namespace

Copy make_unified_copy(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return {get_copy_kind(is_on_host(to), is_on_host(from)), DeviceAddress(to), DeviceAddress(from), size};
}

std::vector<Copy> to_copies(const CUDA_MEMCPY3D& copy) {
  const CopyEndpoint to{copy.dstMemoryType, copy.dstHost,  copy.dstDevice, copy.dstXInBytes,
                        copy.dstY,          copy.dstPitch, copy.dstZ,      copy.dstHeight};
  const CopyEndpoint from{copy.srcMemoryType, copy.srcHost,  copy.srcDevice, copy.srcXInBytes,
                          copy.srcY,          copy.srcPitch, copy.srcZ,      copy.srcHeight};
  return split_into_copies(to, from, copy.WidthInBytes, copy.Height, copy.Depth);
}

std::vector<Copy> to_copies(const CUDA_MEMCPY2D& copy) {
  return split_into_copies(
      {copy.dstMemoryType, copy.dstHost, copy.dstDevice, copy.dstXInBytes, copy.dstY, copy.dstPitch},
      {copy.srcMemoryType, copy.srcHost, copy.srcDevice, copy.srcXInBytes, copy.srcY, copy.srcPitch}, copy.WidthInBytes,
      copy.Height, 1);
}

std::optional<std::vector<Copy>> to_copies(const CUDA_MEMCPY3D_BATCH_OP& copy) {
  if (copy.dst.type != CU_MEMCPY_OPERAND_TYPE_POINTER || copy.src.type != CU_MEMCPY_OPERAND_TYPE_POINTER)
    return std::nullopt;
  const auto get_endpoint = [&extent = copy.extent](const CUmemcpy3DOperand& operand) {
    const auto& pointer = operand.op.ptr;  // A length or height of 0 means tightly packed.
    return CopyEndpoint{.type = CU_MEMORYTYPE_UNIFIED,
                        .device = pointer.ptr,
                        .pitch = pointer.rowLength != 0 ? pointer.rowLength : extent.width,
                        .height = pointer.layerHeight != 0 ? pointer.layerHeight : extent.height};
  };
  return split_into_copies(get_endpoint(copy.dst), get_endpoint(copy.src), copy.extent.width, copy.extent.height,
                           copy.extent.depth);
}

Memset to_memset(const CUDA_MEMSET_NODE_PARAMS& values) {
  return {.destination = DeviceAddress(values.dst),
          .size = values.width * values.elementSize,
          .rows = values.height,
          .pitch = values.pitch,
          .value = values.value,
          .value_size = static_cast<uint8_t>(values.elementSize)};
}

}  // namespace cudarr::agent
