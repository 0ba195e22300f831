// Without a host log there are no allocations, so addresses are measured from the pointers among a kernel's arguments.
#pragma once

#include <optional>
#include <vector>

#include "analysis/host/address_info.h"

namespace cudarr {

// The aligned 8-byte words of the arguments that `constants`, a part of constant bank 0, holds.
std::vector<ArgumentWord> list_argument_words(const KernelLayout& layout, const MemoryImage& constants);

// What a stop shows about global addresses. It refers to the trace.
class StopAddresses {
 public:
  StopAddresses(const Trace& trace, const Stop& stop);

  // Without the stop's mappings, a pointer is presumed to be mapped unless it is known not to be.
  bool is_mapped(DeviceAddress address) const;
  bool is_argument(DeviceAddress pointer) const;

  // `base` is the pointer from which `address` was computed. If that is unknown, a nearby argument is chosen.
  std::optional<ArgumentOffset> find_argument_offset(DeviceAddress address, std::optional<DeviceAddress> base) const;
  invalid_address::Unmapped diagnose_address(DeviceAddress address, std::optional<DeviceAddress> base) const;

 private:
  struct Pointer {
    ArgumentWord word;
    KernelId kernel;
  };

  const AddressRange* find_mapping(DeviceAddress address) const;

  const Trace* trace_;
  const Stop* stop_;
  std::vector<Pointer> pointers_;
  bool has_several_launches_ = false;
};

// Nothing is ever mapped this low, so such a pointer is null, or null plus the offset of a member or element.
constexpr bool is_near_null(DeviceAddress address) { return address.value < 0x10000; }

// Device memory and the host's heap lie far above any count or size.
constexpr bool looks_like_pointer(uint64_t number) { return number >> 44 != 0 && number >> 48 == 0; }

// The driver maps global memory in pages of this size, apart from some of its own.
inline constexpr uint64_t kMappingBytes = 2 << 20;

}  // namespace cudarr
