#include "sass/instruction.h"

#include <array>
#include <ranges>
#include <utility>

#include "common/strings.h"

namespace cudarr {
namespace {

constexpr std::array<std::string_view, 4> kRegisterPrefixes = {"R", "UR", "P", "UP"};
constexpr std::array<unsigned, 4> kRegisterCounts = {255, 255, 7, 7};

}  // namespace

std::string to_string(Register reg) {
  return std::string(kRegisterPrefixes[std::to_underlying(reg.kind)]) + std::to_string(reg.number);
}

std::optional<Register> parse_register(std::string_view name) {
  for (size_t kind = 0; kind < kRegisterPrefixes.size(); ++kind) {
    if (!name.starts_with(kRegisterPrefixes[kind])) continue;
    const auto number = parse_integer<uint8_t>(name.substr(kRegisterPrefixes[kind].size()));
    if (number && *number < kRegisterCounts[kind]) return Register{static_cast<RegisterKind>(kind), *number};
  }
  return std::nullopt;
}

std::string_view to_string(Space space) {
  constexpr std::array<std::string_view, 5> kNames = {"global", "shared", "local", "constant", "generic"};
  return kNames[std::to_underlying(space)];
}

std::string_view to_string(AccessKind kind) {
  constexpr std::array<std::string_view, 3> kNames = {"read", "write", "atomic"};
  return kNames[std::to_underlying(kind)];
}

bool Instruction::has_modifier(std::string_view name) const {
  for (const auto part : std::views::split(modifiers, '.'))
    if (std::string_view(part) == name) return true;
  return false;
}

}  // namespace cudarr
