// A kernel's parameters where there is no DWARF: types from its mangled name, and names from its source.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "replayer/trace.h"

namespace cudarr {

struct DeclaredParameter {
  std::string name;  // Empty if it is not known for certain.
  std::string type;  // Empty if it is not known for certain.

  bool operator==(const DeclaredParameter&) const = default;
};

// One for each parameter of the kernel's layout.
std::vector<DeclaredParameter> get_declared_parameters(const Trace& trace, const Kernel& kernel, const Code& code);
std::vector<DeclaredParameter> get_declared_parameters(const Kernel& kernel, std::string_view source);

// Those of the one definition of `function` in some C++ source; none if there is not exactly one, or macros may hide
// some.
std::vector<DeclaredParameter> parse_source_parameters(std::string_view source, std::string_view function);

}  // namespace cudarr
