// Which instructions need a probe, and what each probe has to look at.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "cubin/module.h"
#include "recorder/state/checks.h"
#include "sass/analysis/value_inference.h"

namespace cudarr {

struct FloatWord {
  Register reg;
  FloatFormat format = FloatFormat::kSingle;
};

struct ProbeSite {
  Access access;  // Global or generic.
  bool looks_up = false, watched = false;
  std::optional<uint32_t> base_argument;
  std::vector<FloatWord> stored, loaded;

  bool has_probe_before() const { return looks_up || watched || !stored.empty(); }
  bool has_probe_after() const { return watched || !loaded.empty(); }
};

using ProbeSites = std::map<InstructionIndex, ProbeSite>;

ProbeSites find_probe_sites(const KernelImage& kernel, const Checks& checks, bool watching);

// A kernel's accesses to global memory that matter to the checks or to a watch, and that no probe covers.
struct UncheckedAccesses {
  std::set<std::string> opcodes_without_address;  // TMA, textures and surfaces.
  bool has_unchecked_float_store = false;         // It may store a NaN that it computed, and not be stopped.
};

UncheckedAccesses find_unchecked_accesses(const Code& code, const ProbeSites& sites, const Checks& checks);

// Whether the kernel can write global memory that its probes do not cover: by TMA or a surface, or in a kernel that it
// launches.
bool has_unprobed_writes(const KernelImage& kernel);

}  // namespace cudarr
