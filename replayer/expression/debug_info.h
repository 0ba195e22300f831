// The -G debug information of one Code: its variables, their types, and where each is at each instruction.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "cubin/dwarf.h"
#include "cubin/ptx_listing.h"
#include "cubin/register_map.h"
#include "replayer/expression/assignments.h"
#include "replayer/expression/dwarf_types.h"
#include "sass/code.h"

namespace cudarr {

struct DebugVariable {
  std::string name;
  const Type* type = nullptr;
  Die die;
  std::optional<Die> block;  // The nested block or inlined call that holds it, if not the function itself.
  bool is_parameter = false;
  std::optional<size_t> ordinal;  // Of a parameter of a real function, not an inlined one.
};

namespace placement {
struct Nowhere {};
struct Known {
  Bytes bytes;
};
struct InFrame {
  int64_t offset;
};
struct InRegisters {
  std::vector<RegisterLocation> parts;  // Lowest first.
  std::optional<int64_t> indirect;      // They hold a generic address, and the variable lies this far from it.
};
}  // namespace placement
using Placement =
    std::variant<placement::Nowhere, placement::Known, MemoryExtent, placement::InFrame, placement::InRegisters>;

class DebugInfo {
 public:
  // The code must have a debug image. Both arguments must outlive this.
  static Result<std::unique_ptr<DebugInfo>> open(const Code& code, TypeStore& types);

  bool describes(InstructionIndex instruction) const {
    return !entries_.find_scopes(code_[instruction].address).empty();
  }
  // Those of one frame: locals, innermost block first, and then parameters.
  const std::vector<DebugVariable>& get_variables(InstructionIndex instruction, unsigned inline_depth);
  // The variable belongs to the function that holds `instruction`, or to none.
  const Assignments& get_assignments(const DebugVariable& variable, InstructionIndex instruction);
  // Where one of its locations, numbered as in its assignments, is before an instruction.
  Placement get_placement(const DebugVariable& variable, unsigned location, InstructionIndex instruction);
  unsigned count_locations(const DebugVariable& variable, InstructionIndex instruction);
  // Whether the location of a parameter holds its argument.
  bool holds_argument(const DebugVariable& variable, unsigned location, InstructionIndex instruction);
  const Type* find_function_type(InstructionIndex instruction);  // Null if the function is not described.

  // A name may leave out namespaces and classes where that is unambiguous.
  const DebugVariable* find_global(std::string_view name);
  std::optional<Value> find_enumerator(std::string_view name);
  const Type* find_type(std::string_view name);
  std::vector<std::string> list_global_names() const;

 private:
  struct NamedEntry {
    std::string name;  // Qualified, and without spaces.
    Die die;
    std::optional<Die> parent;
  };
  using Operations = std::span<const Dwarf_Op>;
  struct Locations {
    std::vector<Operations> list;  // From kUnassigned, which has no operations.
    Assignments assignments;
    bool first_is_argument = false;
  };
  using Index = std::multimap<std::string, NamedEntry, std::less<>>;  // By the last part of the name.

  DebugInfo(const Code& code, TypeStore& types, ElfImage image, DebugEntries entries);
  void index_names(const Die& parent, unsigned depth);
  static const NamedEntry* find(const Index& index, std::string_view name);
  std::vector<Die> find_frame_scopes(InstructionIndex instruction, unsigned inline_depth) const;
  const Locations& get_locations(const DebugVariable& variable, InstructionIndex instruction);
  std::vector<InstructionIndex> find_instructions_after_writes(Operations location, const Function& function);
  Locations find_locations(const Die& die, const Function& function);
  Placement get_register_placement(uint64_t ptx_register, uint64_t size, std::optional<int64_t> indirect,
                                   InstructionIndex at);

  const Code& code_;
  ElfImage image_;
  DebugEntries entries_;
  RegisterMap registers_;
  PtxListing ptx_;
  DwarfTypes types_;
  Index globals_, enumerators_, type_names_;
  std::map<uint64_t, DebugVariable> described_globals_;
  std::map<std::pair<uint64_t, uint32_t>, Locations> locations_;  // By entry and function.
  std::map<std::vector<uint64_t>, std::vector<DebugVariable>> by_scopes_;
  std::map<std::pair<InstructionIndex, unsigned>, const std::vector<DebugVariable>*> by_frame_;
};

}  // namespace cudarr
