// What differs between GPU generations. Code that depends on the generation takes it from here.
//
// To add a generation:
// 1. Add its architectures to tests/sass/target/target_test.cpp, which compiles a probe kernel for each and compares
//    the offsets in the machine code with the Target.
// 2. Add a row to kTargets in target.cpp. Leave a field empty unless compiled code or the hardware confirms its value.
// 3. Check that the constants of abi.h still hold. Move any that does not into Target.
// 4. Add its new opcodes to sass/decode/opcodes.cpp. tests/cubin/opcodes_test.cpp compares that table with nvdisasm.
// 5. On the hardware, run the GPU tests with `--engine step`. Set `windows` once the sizes that schema/steps.cpp
//    assumes for them are confirmed.
// 6. The inline engine also needs an encoder like sm90_encoder.h, with measured latencies. Set `has_encoder` last.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace cudarr {

// Byte offsets in constant bank 0 of the values that the driver sets for each launch.
struct LaunchConstantOffsets {
  uint16_t block_size = 0;  // blockDim: three 32-bit words.
  uint16_t grid_size = 0;   // gridDim: likewise.
  uint16_t stack_top = 0;   // The initial stack pointer.
};

// Byte offsets in constant bank 0 of the 64-bit generic addresses at which shared and local memory are mapped.
struct WindowOffsets {
  uint16_t shared = 0;
  uint16_t local = 0;
};

// Byte offsets in constant bank 0 of the values that describe a cluster. Each of the first three is three words.
struct ClusterConstantOffsets {
  uint16_t cluster_size = 0;
  uint16_t reciprocal_size = 0;  // Floats: a block's index times this, truncated, is its cluster's index.
  uint16_t cluster_count = 0;    // The size of the grid in clusters.
  uint16_t block_count = 0;      // In a cluster.
  uint16_t is_explicit = 0;      // 1 if the launch has a cluster size.
};

// Byte offsets in constant bank 0 of the other values that compiled code reads. 0 where a generation has none.
struct DriverConstantOffsets {
  uint16_t parameters = 0;
  uint16_t memory_descriptor = 0;  // 64 bits, which global accesses name and which do not affect their addresses.
  WindowOffsets windows;           // `shared` is 0 where the window is only in SR_SWINHI.
  uint16_t dynamic_shared_size = 0;
  uint16_t reserved_shared_size = 0;
  uint16_t sm_count = 0;
  uint16_t cooperative_workspace = 0;  // %envreg1 and %envreg2: the high word of an address, then the low word.
  // The generic address of the byte at `parameter_window_start` of bank 0, and that of the start of kVariableBank.
  uint16_t parameter_window = 0, parameter_window_start = 0;
  uint16_t variable_window = 0;
  uint16_t launch_bank_window = 0;  // The generic address of the start of bank 0, which cuBLAS's kernels read.
  std::optional<ClusterConstantOffsets> cluster;
};

// How the tensor cores add floating-point products: see sass/semantics/matrix_arithmetic.h.
struct TensorCoreModel {
  uint8_t fused_bytes = 0;  // Of a row of A, whose products are added at once. 0 if the model is not known.
  uint8_t alignment_bits = 0;
  uint8_t fp8_alignment_bits = 0;
  bool is_sparse_confirmed = false;  // Whether a sparse A is known to follow the model.
};

struct Target {
  unsigned first_sm = 0, last_sm = 0;  // The architectures of the generation, inclusive: 90 stands for sm_90.
  std::optional<LaunchConstantOffsets> launch_constants;
  std::optional<WindowOffsets> windows;
  std::optional<DriverConstantOffsets> driver_constants;
  TensorCoreModel tensor_core;
  uint32_t reserved_shared_size = 0;  // Bytes of a block's shared memory that precede the program's variables.
  bool has_encoder = false;           // Whether the inline engine can rewrite its code.
};

inline constexpr DriverConstantOffsets kHopperDriverConstants = {.parameters = 0x210,
                                                                 .memory_descriptor = 0x208,
                                                                 .windows = {.shared = 0x18, .local = 0x20},
                                                                 .dynamic_shared_size = 0x2c,
                                                                 .reserved_shared_size = 0x114,
                                                                 .sm_count = 0x10c,
                                                                 .cooperative_workspace = 0x44,
                                                                 .parameter_window = 0x198,
                                                                 .parameter_window_start = 0x210,
                                                                 .variable_window = 0xd0,
                                                                 .launch_bank_window = 0xc0,
                                                                 .cluster = {{.cluster_size = 0x144,
                                                                              .reciprocal_size = 0x150,
                                                                              .cluster_count = 0x15c,
                                                                              .block_count = 0x188,
                                                                              .is_explicit = 0x140}}};

// It is named here because its encoder needs the offsets at compile time.
inline constexpr Target kHopperTarget = {
    .first_sm = 90,
    .last_sm = 90,
    .launch_constants = {{.block_size = 0, .grid_size = 0xc, .stack_top = 0x28}},
    .windows = kHopperDriverConstants.windows,
    .driver_constants = kHopperDriverConstants,
    .tensor_core = {.fused_bytes = 32, .alignment_bits = 25, .fp8_alignment_bits = 13, .is_sparse_confirmed = true},
    .reserved_shared_size = 0x400,
    .has_encoder = true};

// `architecture` is a name such as "sm_90" or "sm_90a". An unknown one gets a Target without offsets or an encoder.
const Target& get_target(std::string_view architecture);

}  // namespace cudarr
