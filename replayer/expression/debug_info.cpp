#include "replayer/expression/debug_info.h"

#include <dwarf.h>

#include <algorithm>
#include <ranges>

#include "cubin/module.h"
#include "replayer/expression/arithmetic.h"
#include "replayer/expression/syntax.h"
#include "sass/target/abi.h"

namespace cudarr {
namespace {

// NVIDIA's values of DW_AT_address_class.
enum AddressClass : uint8_t { kConstantClass = 4, kLocalClass = 6, kParameterClass = 7, kSharedClass = 8 };

std::string remove_spaces(std::string name) {
  std::erase(name, ' ');
  return name;
}

// A PTX register's DWARF number is its name, read as a big-endian integer.
std::string decode_ptx_register_name(uint64_t number) {
  std::string name;
  for (; number != 0; number >>= 8) name.insert(name.begin(), static_cast<char>(number));
  return name;
}

MemoryExtent make_memory_extent(const DebugVariable& variable, uint64_t address) {
  MemoryExtent extent{{Space::kGlobal, DeviceAddress(address)}, variable.type->size};
  const uint64_t space = variable.die.get_number(DW_AT_address_class).value_or(0);
  if (space == kLocalClass) extent.location.space = Space::kLocal;
  if (space == kSharedClass) extent.location.space = Space::kShared;
  if (space == kParameterClass) extent.location.space = Space::kConstant;
  if (space == kConstantClass && address < kConstantBankBytes) {
    extent.location.space = Space::kConstant;
    extent.bank = kVariableBank;
  }
  return extent;
}

// A range starts at the instruction that writes the value, unless that is a branch target or the function's entry.
bool is_valid_before(const RegisterLocation& register_location, CodeOffset offset, const Instruction& instruction) {
  if (offset != register_location.start) return register_location.start < offset && offset <= register_location.end;
  if (!instruction.decoded) return false;
  return register_location.spilled ? instruction.accesses.empty()
                                   : !std::ranges::contains(instruction.writes, *register_location.reg);
}

// An integer is given as a number, and a floating value as its bytes.
std::optional<Bytes> get_constant_bytes(const DebugVariable& variable) {
  auto attribute = variable.die.find_attribute(DW_AT_const_value);
  if (!attribute) return std::nullopt;
  const uint64_t size = variable.type->size;
  if (Dwarf_Block block{}; dwarf_formblock(&*attribute, &block) == 0)
    return block.length == size ? std::optional(Bytes(block.data, block.data + size)) : std::nullopt;
  const auto bits = variable.die.get_number(DW_AT_const_value);
  if (!bits || !variable.type->is_scalar() || size > sizeof(*bits)) return std::nullopt;
  const auto* first = reinterpret_cast<const uint8_t*>(&*bits);
  return Bytes(first, first + size);
}

bool is_same_operation(const Dwarf_Op& one, const Dwarf_Op& other) {
  return one.atom == other.atom && one.number == other.number && one.number2 == other.number2;
}

struct ListedRange {
  DeviceAddress start, end;
  std::span<const Dwarf_Op> operations;
};

// A variable with a single location has one range, of all addresses.
std::vector<ListedRange> read_location_ranges(const Die& die) {
  std::vector<ListedRange> ranges;
  auto attribute = die.find_attribute(DW_AT_location);
  Dwarf_Addr base = 0, start = 0, end = 0;
  Dwarf_Op* operations = nullptr;
  size_t count = 0;
  for (ptrdiff_t next = 0;
       attribute && (next = dwarf_getlocations(&*attribute, next, &base, &start, &end, &operations, &count)) > 0;)
    ranges.push_back({DeviceAddress(start), DeviceAddress(end), {operations, count}});
  return ranges;
}

}  // namespace

Result<std::unique_ptr<DebugInfo>> DebugInfo::open(const Code& code, TypeStore& types) {
  CUDARR_TRY(image, ElfImage::open(code.debug_image));
  CUDARR_TRY(entries, DebugEntries::open(image));
  return std::unique_ptr<DebugInfo>(new DebugInfo(code, types, std::move(image), std::move(entries)));
}

DebugInfo::DebugInfo(const Code& code, TypeStore& types, ElfImage image, DebugEntries entries)
    : code_(code),
      image_(std::move(image)),
      entries_(std::move(entries)),
      registers_(image_.get_section_bytes(".nv_debug_info_reg_sass")),
      ptx_(image_),
      types_(types) {
  for (const Die& unit : entries_.units()) index_names(unit, 0);
}

void DebugInfo::index_names(const Die& parent, unsigned depth) {
  for (const Die& child : parent.get_children()) {
    const int tag = child.tag();
    Index* index = nullptr;
    if (tag == DW_TAG_variable && child.find_attribute(DW_AT_location)) index = &globals_;
    if (tag == DW_TAG_enumerator) index = &enumerators_;
    if (tag == DW_TAG_structure_type || tag == DW_TAG_class_type || tag == DW_TAG_union_type ||
        tag == DW_TAG_enumeration_type || tag == DW_TAG_typedef)
      index = child.find_attribute(DW_AT_declaration) || child.get_string(DW_AT_name).starts_with("__SO__")
                  ? nullptr
                  : &type_names_;
    if (index != nullptr) {
      const std::string name = remove_spaces(get_source_name(child));
      index->emplace(get_unqualified_name(name), NamedEntry{name, child, parent});
    }
    if (tag != DW_TAG_subprogram && depth < kMaxDieDepth) index_names(child, depth + 1);
  }
}

const DebugInfo::NamedEntry* DebugInfo::find(const Index& index, std::string_view name) {
  const std::string requested_name = remove_spaces(std::string(name.starts_with("::") ? name.substr(2) : name));
  const NamedEntry* partial = nullptr;
  bool ambiguous = false;
  for (auto [at, end] = index.equal_range(get_unqualified_name(requested_name)); at != end; ++at) {
    const NamedEntry& named = at->second;
    if (named.name == requested_name) return &named;
    if (!named.name.ends_with("::" + requested_name)) continue;
    ambiguous = ambiguous || (partial != nullptr && partial->name != named.name);
    partial = &named;
  }
  return ambiguous ? nullptr : partial;
}

const DebugVariable* DebugInfo::find_global(std::string_view name) {
  const NamedEntry* named = find(globals_, name);
  if (named == nullptr) return nullptr;
  return &described_globals_
              .try_emplace(named->die.offset(), named->name, types_.get_referenced_type(named->die), named->die)
              .first->second;
}

std::optional<Value> DebugInfo::find_enumerator(std::string_view name) {
  const NamedEntry* named = find(enumerators_, name);
  if (named == nullptr) return std::nullopt;
  const Type* type = types_.get_type(named->parent);
  const auto number = named->die.get_number(DW_AT_const_value);
  return number && type->is_integral() ? std::optional(make_number(type, *number)) : std::nullopt;
}

const Type* DebugInfo::find_type(std::string_view name) {
  const NamedEntry* named = find(type_names_, name);
  return named == nullptr ? nullptr : types_.get_type(named->die);
}

std::vector<std::string> DebugInfo::list_global_names() const {
  std::vector<std::string> names;
  for (const Index* index : {&globals_, &enumerators_})
    for (const auto& [part, named] : *index)
      if (!named.die.get_string(DW_AT_name).starts_with("_ZTV")) names.push_back(named.name);
  return names;
}

const Type* DebugInfo::find_function_type(InstructionIndex instruction) {
  const auto scopes = entries_.find_scopes(code_[instruction].address);
  return scopes.empty() ? nullptr : types_.get_type(scopes.front());
}

// The function or inlined call of a frame, and then its blocks that hold the instruction.
std::vector<Die> DebugInfo::find_frame_scopes(InstructionIndex instruction, unsigned inline_depth) const {
  // An inlined call's range may start a little after its first line does.
  constexpr unsigned kLookAhead = 64;
  std::vector<Die> scopes;
  for (unsigned ahead = 0; scopes.empty() && ahead < kLookAhead; ++ahead) {
    unsigned depth = 0;
    for (const Die& scope : entries_.find_scopes(code_[instruction].address + (uint64_t{ahead} * kInstructionBytes))) {
      depth += scope.tag() == DW_TAG_inlined_subroutine ? 1 : 0;
      if (depth == inline_depth) scopes.push_back(scope);
    }
    if (inline_depth == 0) break;
  }
  // The block of a function's body leaves out its first and last line, where one expects its variables too.
  if (scopes.size() == 1) {
    auto blocks = scopes.front().get_children();
    std::erase_if(blocks, [](const Die& child) { return child.tag() != DW_TAG_lexical_block; });
    if (blocks.size() == 1) scopes.push_back(blocks.front());
  }
  return scopes;
}

const std::vector<DebugVariable>& DebugInfo::get_variables(InstructionIndex instruction, unsigned inline_depth) {
  const auto*& cached = by_frame_[{instruction, inline_depth}];
  if (cached != nullptr) return *cached;
  const std::vector<Die> scopes = find_frame_scopes(instruction, inline_depth);
  std::vector<uint64_t> key(scopes.size());
  std::ranges::transform(scopes, key.begin(), &Die::offset);
  const auto [found, added] = by_scopes_.try_emplace(key);
  cached = &found->second;
  for (size_t level = added ? scopes.size() : 0; level-- > 0;) {
    size_t ordinal = 0;
    for (const Die& child : scopes[level].get_children()) {
      const bool parameter = child.tag() == DW_TAG_formal_parameter;
      if (!parameter && child.tag() != DW_TAG_variable) continue;
      DebugVariable variable{get_source_name(child), types_.get_referenced_type(child), child, {}, parameter};
      if (level > 1) variable.block = scopes[level];
      if (parameter && inline_depth == 0) variable.ordinal = ordinal++;
      if (!variable.name.empty()) found->second.push_back(std::move(variable));
    }
  }
  return *cached;
}

// The instructions that follow the lines of PTX that write a location's register.
std::vector<InstructionIndex> DebugInfo::find_instructions_after_writes(Operations location, const Function& function) {
  std::vector<InstructionIndex> found;
  if (location.empty() || (location[0].atom != DW_OP_regx && location[0].atom != DW_OP_bregx)) return found;
  const std::string name = decode_ptx_register_name(location[0].number);
  const auto& lines = ptx_.get_function_lines(code_, function);
  for (size_t i = 1; i < lines.size(); ++i)
    if (lines[i].data() != lines[i - 1].data() && ptx_writes(lines[i - 1], name)) found.push_back(function.first + i);
  return found;
}

DebugInfo::Locations DebugInfo::find_locations(const Die& die, const Function& function) {
  std::vector<Operations> list(1);
  std::map<InstructionIndex, unsigned> assigned_locations;
  bool first_is_argument = false;
  for (const ListedRange& range : read_location_ranges(die)) {
    if (const auto end = code_.find(range.end); end && *end != function.first)
      assigned_locations.try_emplace(*end, Assignments::kUnassigned);
    auto same = std::ranges::find_if(
        list, [&](Operations other) { return std::ranges::equal(other, range.operations, is_same_operation); });
    if (same == list.end()) same = list.insert(same, range.operations);
    const unsigned location = same - list.begin();
    if (range.start > code_[function.first].address) {
      if (const auto start = code_.find(range.start)) assigned_locations[*start] = location;
      continue;
    }
    // A range from the function's start does not identify where its register is assigned.
    const auto writes = find_instructions_after_writes(range.operations, function);
    if (writes.empty()) assigned_locations[function.first] = location;
    for (const InstructionIndex after : writes) assigned_locations[after] = location;
    if (writes.size() != 1 || location != 1) continue;
    const std::string_view line = ptx_.get_function_lines(code_, function)[writes[0] - function.first - 1];
    first_is_argument = ptx_loads_parameter(line);
  }
  return {std::move(list), Assignments(code_, function, std::move(assigned_locations)), first_is_argument};
}

const DebugInfo::Locations& DebugInfo::get_locations(const DebugVariable& variable, InstructionIndex instruction) {
  const std::pair key(variable.die.offset(), code_[instruction].function);
  if (const auto found = locations_.find(key); found != locations_.end()) return found->second;
  return locations_.emplace(key, find_locations(variable.die, code_.functions[key.second])).first->second;
}

const Assignments& DebugInfo::get_assignments(const DebugVariable& variable, InstructionIndex instruction) {
  return get_locations(variable, instruction).assignments;
}

unsigned DebugInfo::count_locations(const DebugVariable& variable, InstructionIndex instruction) {
  return get_locations(variable, instruction).list.size();
}

bool DebugInfo::holds_argument(const DebugVariable& variable, unsigned location, InstructionIndex instruction) {
  return location == Assignments::kUnassigned ||
         (variable.type->kind == TypeKind::kQualified && variable.type->name == "const") ||
         (location == 1 && get_locations(variable, instruction).first_is_argument);
}

Placement DebugInfo::get_placement(const DebugVariable& variable, unsigned location, InstructionIndex instruction) {
  if (auto bytes = get_constant_bytes(variable)) return placement::Known{std::move(*bytes)};
  const auto& list = get_locations(variable, instruction).list;
  const Operations operations = location < list.size() ? list[location] : Operations();
  if (operations.empty()) return placement::Nowhere{};
  uint64_t added = 0;
  for (const Dwarf_Op& operation : operations.subspan(1)) {
    if (operation.atom != DW_OP_nop && operation.atom != DW_OP_plus_uconst) return placement::Nowhere{};
    if (operation.atom == DW_OP_plus_uconst) added += operation.number;
  }
  const Dwarf_Op& first = operations.front();
  switch (first.atom) {
    case DW_OP_addr:
      return make_memory_extent(variable, first.number + added);
    case DW_OP_fbreg:
      return placement::InFrame{static_cast<int64_t>(first.number + added)};
    case DW_OP_regx:
      return get_register_placement(first.number, variable.type->size, std::nullopt, instruction);
    case DW_OP_bregx:
      return get_register_placement(first.number, sizeof(uint64_t), first.number2 + added, instruction);
    default:
      return placement::Nowhere{};
  }
}

Placement DebugInfo::get_register_placement(uint64_t ptx_register, uint64_t size, std::optional<int64_t> indirect,
                                            InstructionIndex at) {
  constexpr uint64_t kMaxRegisterValueBytes = 16;
  if (size == 0 || size > kMaxRegisterValueBytes) return placement::Nowhere{};
  const Function& function = code_.functions[code_[at].function];
  const CodeOffset offset(code_[at].address - code_[function.first].address);
  const auto register_locations = registers_.find_locations(function.symbol, decode_ptx_register_name(ptx_register));
  // The assembler expands a division and the like from a template, whose registers are listed too, under names that
  // clash with the program's. They live within one line of PTX.
  const auto& lines = ptx_.get_function_lines(code_, function);
  const auto is_within_one_line = [&](const RegisterLocation& register_location) {
    const size_t first = register_location.start.value / kInstructionBytes,
                 last = register_location.end.value / kInstructionBytes;
    return first < last && last < lines.size() && !lines[first].empty() && lines[first].data() == lines[last].data();
  };
  placement::InRegisters found{.indirect = indirect};
  for (unsigned part = 0; part * sizeof(uint32_t) < size; ++part) {
    // Where a value is about to move, its new location may be listed before it has been written.
    const RegisterLocation* oldest = nullptr;
    for (const RegisterLocation& register_location : register_locations)
      if (register_location.part == part && is_valid_before(register_location, offset, code_[at]) &&
          !is_within_one_line(register_location) && (oldest == nullptr || register_location.end < oldest->end))
        oldest = &register_location;
    if (oldest == nullptr) return placement::Nowhere{};
    found.parts.push_back(*oldest);
  }
  return found;
}

}  // namespace cudarr
