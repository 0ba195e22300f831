#include "sass/target/target.h"

#include <algorithm>
#include <array>

#include "common/strings.h"

namespace cudarr {
namespace {

constexpr LaunchConstantOffsets kTuringConstants = {.block_size = 0, .grid_size = 0xc, .stack_top = 0x28};
constexpr LaunchConstantOffsets kBlackwellConstants = {.block_size = 0x360, .grid_size = 0x370, .stack_top = 0x37c};

constexpr DriverConstantOffsets kTuringDriverConstants = {.parameters = 0x160,
                                                          .windows = {.shared = 0x18, .local = 0x20},
                                                          .dynamic_shared_size = 0x2c,
                                                          .sm_count = 0x10c,
                                                          .cooperative_workspace = 0x8c,
                                                          .parameter_window = 0x40,
                                                          .variable_window = 0x50};

constexpr DriverConstantOffsets kAmpereDriverConstants = [] {
  DriverConstantOffsets offsets = kTuringDriverConstants;
  offsets.memory_descriptor = 0x118;
  offsets.reserved_shared_size = 0x114;
  return offsets;
}();

// Code subtracts 0xa0 * SR_CgaSize from some of these, to select one of two cluster sizes. These are for 0.
constexpr DriverConstantOffsets kBlackwellDriverConstants = {.parameters = 0x380,
                                                             .memory_descriptor = 0x358,
                                                             .windows = {.local = 0x2f8},
                                                             .dynamic_shared_size = 0x2ac,
                                                             .reserved_shared_size = 0x16c,
                                                             .sm_count = 0x2d0,
                                                             .cooperative_workspace = 0x254,
                                                             .parameter_window = 0x348,
                                                             .parameter_window_start = 0x380,
                                                             .variable_window = 0x120,
                                                             .cluster = {{.cluster_size = 0x2a0,
                                                                          .reciprocal_size = 0x2b0,
                                                                          .cluster_count = 0x2c0,
                                                                          .block_count = 0x2cc,
                                                                          .is_explicit = 0x36c}}};

constexpr TensorCoreModel kTuringTensorCore = {.fused_bytes = 16, .alignment_bits = 24, .fp8_alignment_bits = 13};
constexpr TensorCoreModel kBlackwellTensorCore = {.fused_bytes = 32, .alignment_bits = 25, .fp8_alignment_bits = 25};

// Only Hopper has `windows`. Before it, the size that traces assume for the shared window is unconfirmed.
// After it, compiled code takes the shared window from a special register and not from constant memory.
constexpr std::array kTargets = {
    // Volta and Turing. CUDA 13 cannot compile for Volta, so only Turing is tested.
    Target{.first_sm = 70,
           .last_sm = 75,
           .launch_constants = kTuringConstants,
           .driver_constants = kTuringDriverConstants,
           .tensor_core = kTuringTensorCore},
    // Ampere and Ada.
    Target{.first_sm = 80,
           .last_sm = 89,
           .launch_constants = kTuringConstants,
           .driver_constants = kAmpereDriverConstants,
           .tensor_core = kTuringTensorCore},
    kHopperTarget,
    // Blackwell for data centers, and Thor.
    Target{.first_sm = 100,
           .last_sm = 110,
           .launch_constants = kBlackwellConstants,
           .driver_constants = kBlackwellDriverConstants,
           .tensor_core = kBlackwellTensorCore,
           .reserved_shared_size = 0x400},
    // Blackwell for desktops.
    Target{.first_sm = 120,
           .last_sm = 121,
           .launch_constants = kBlackwellConstants,
           .driver_constants = kBlackwellDriverConstants,
           .tensor_core = kBlackwellTensorCore,
           .reserved_shared_size = 0x400},
};

// An unknown architecture is taken to be newer than those above.
constexpr Target kUnknownTarget = {.reserved_shared_size = kTargets.back().reserved_shared_size};

}  // namespace

const Target& get_target(std::string_view architecture) {
  constexpr std::string_view kPrefix = "sm_", kVariantSuffixes = "af";
  if (!architecture.starts_with(kPrefix)) return kUnknownTarget;
  const unsigned sm = parse_integer<unsigned>(trim(architecture.substr(kPrefix.size()), kVariantSuffixes)).value_or(0);
  const auto* target = std::ranges::find_if(
      kTargets, [sm](const Target& candidate) { return candidate.first_sm <= sm && sm <= candidate.last_sm; });
  return target == kTargets.end() ? kUnknownTarget : *target;
}

}  // namespace cudarr
