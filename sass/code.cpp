#include "sass/code.h"

#include <algorithm>

namespace cudarr {

std::optional<InstructionIndex> Code::find(DeviceAddress address) const {
  const auto found = std::ranges::lower_bound(instructions, address, {}, &Instruction::address);
  if (found == instructions.end() || found->address != address) return std::nullopt;
  return InstructionIndex(found - instructions.begin());
}

}  // namespace cudarr
