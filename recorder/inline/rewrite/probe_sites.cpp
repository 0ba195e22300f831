#include "recorder/inline/rewrite/probe_sites.h"

#include <algorithm>
#include <array>

#include "recorder/state/device_runtime.h"

namespace cudarr {
namespace {

bool may_be_global(const Access& access) { return access.space == Space::kGlobal || access.space == Space::kGeneric; }

bool has_known_address(const Access& access) { return access.size > 0 && (access.wide_base || access.wide_uniform); }

// The registers from `first` that the access moves, of those to which `get_format` gives a format that fits.
std::vector<FloatWord> find_float_words(const Access& access, Register first, const auto& get_format) {
  std::vector<FloatWord> words;
  for (unsigned word = 0; access.size >= 2 && 4 * word < access.size; ++word) {
    const std::optional<FloatFormat> format = get_format(first + word);
    if (format && (access.size > 2 || format == FloatFormat::kHalf || format == FloatFormat::kBfloat16))
      words.push_back({first + word, *format});
  }
  return words;
}

void find_floats(ValueInference& origins, ProbeSites& sites) {
  std::optional<FloatFormat> stored;
  for (auto& [index, site] : sites) {
    if (site.access.kind == AccessKind::kRead || !site.access.stored) continue;
    site.stored = find_float_words(site.access, *site.access.stored,
                                   [&](Register reg) { return origins.infer_computed_format(index, reg); });
    if (!site.stored.empty()) stored = site.stored.front().format;
  }
  for (auto& [index, site] : sites) {
    if (!stored || !site.access.loaded) continue;
    // Whatever is a NaN as a bfloat16 is one as a half too.
    const FloatFormat fallback_format = site.access.size == 2 ? FloatFormat::kHalf : *stored;
    site.loaded = find_float_words(site.access, *site.access.loaded, [&](Register reg) {
      return origins.infer_used_format(index, reg, fallback_format);
    });
  }
}

bool has_write_without_address(const Instruction& instruction) {
  return std::ranges::any_of(instruction.accesses, [](const Access& access) {
    return may_be_global(access) && access.kind != AccessKind::kRead && !has_known_address(access);
  });
}

bool has_access_without_address(const Instruction& instruction) {
  constexpr std::array<std::string_view, 4> kTextureFetches = {"TEX", "TLD", "TLD4", "TXD"};
  return std::ranges::contains(kTextureFetches, instruction.opcode) ||
         std::ranges::any_of(instruction.accesses,
                             [](const Access& access) { return may_be_global(access) && !has_known_address(access); });
}

// `results` are the registers that may hold a floating-point result before the instruction.
bool may_store_unchecked_nan(const Instruction& instruction, const ProbeSite& site, const RegisterSet& results) {
  const Access& access = site.access;
  // A probe sees the operand of an atomic, and not the value that it leaves in memory.
  if (access.kind == AccessKind::kAtomic)
    return std::ranges::any_of(std::array{"F16", "F32", "F64"},
                               [&](const char* type) { return instruction.modifiers.contains(type); }) ||
           std::ranges::any_of(instruction.reads, [&](Register reg) { return results.has(reg); });
  for (unsigned word = 0; access.stored && 4 * word < access.size; ++word)
    if (const Register reg = *access.stored + word;
        results.has(reg) && !std::ranges::contains(site.stored, reg, &FloatWord::reg))
      return true;
  return false;
}

}  // namespace

ProbeSites find_probe_sites(const KernelImage& kernel, const Checks& checks, bool watching) {
  ProbeSites sites;
  if (!checks.needs_gpu_probes() && !watching) return sites;
  const Code& code = kernel.code;
  ValueInference origins(code, kernel.layout);
  for (InstructionIndex index; index.value < code.instructions.size(); index = index + 1) {
    const auto access = std::ranges::find_if(code[index].accesses, may_be_global);
    if (access == code[index].accesses.end() || !has_known_address(*access)) continue;
    sites[index] = {.access = *access,
                    .looks_up = checks.needs_address_lookup(),
                    .watched = watching && access->kind != AccessKind::kRead,
                    .base_argument = checks.bounds ? origins.find_base_argument(index, *access) : std::nullopt};
  }
  if (checks.nan) find_floats(origins, sites);
  return sites;
}

UncheckedAccesses find_unchecked_accesses(const Code& code, const ProbeSites& sites, const Checks& checks) {
  UncheckedAccesses unchecked;
  for (const Instruction& instruction : code.instructions)
    if (checks.needs_address_lookup() ? has_access_without_address(instruction)
                                      : has_write_without_address(instruction))
      unchecked.opcodes_without_address.insert(instruction.opcode);
  if (!checks.nan) return unchecked;
  const std::vector<RegisterSet> results = find_float_results(code);
  unchecked.has_unchecked_float_store = std::ranges::any_of(sites, [&](const auto& entry) {
    return may_store_unchecked_nan(code[entry.first], entry.second, results[entry.first.value]);
  });
  return unchecked;
}

bool has_unprobed_writes(const KernelImage& kernel) {
  return std::ranges::any_of(kernel.code.instructions, has_write_without_address) || can_launch_kernels(kernel);
}

}  // namespace cudarr
