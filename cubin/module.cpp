#include "cubin/module.h"

#include <elf.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <set>
#include <unordered_map>
#include <utility>

#include "common/strings.h"
#include "cubin/debug_image.h"
#include "cubin/dwarf.h"
#include "cubin/elf_image.h"
#include "cubin/frame_table.h"
#include "cubin/line_table.h"
#include "cubin/nv_info.h"
#include "cubin/relocation.h"
#include "cubin/source_locations.h"

namespace cudarr {
namespace {

// A section of code, with its metadata from other sections.
struct CodeSection {
  const ElfSection* section = nullptr;
  std::vector<uint32_t> functions;  // Symbols, in order of address. The first names the section; the rest are clones.
  std::span<const uint8_t> info;
  std::vector<const ElfSection*> relocations;
  uint64_t shared_size = 0;
};

struct ReachableCode {
  std::vector<const CodeSection*> sections;  // In order of address.
  uint64_t omitted_instruction_count = 0;    // Instructions.
  std::vector<std::string> external_callees;
};

// The tables that only extract_kernel() needs, read when it is first called.
struct DebugTables {
  explicit DebugTables(const ElfImage& image)
      : lines(image.get_section_bytes(".debug_line"), image.get_section_bytes(".debug_str")),
        ptx_lines(image.get_section_bytes(".nv_debug_line_sass"), {}),
        frames(image.get_section_bytes(".debug_frame")),
        has_graph(!image.get_section_bytes(".nv.callgraph").empty()),
        graph(read_call_graph(image.get_section_bytes(".nv.callgraph"))) {
    if (image.get_section_bytes(".debug_info").empty() || image.get_section_bytes(".nv_debug_info_reg_sass").empty())
      return;
    if (auto opened = DebugEntries::open(image)) entries = std::move(*opened);
  }

  LineTables lines, ptx_lines;
  FrameTable frames;
  bool has_graph;
  CallGraph graph;
  std::optional<DebugEntries> entries;  // With -G.
};

// "$kernel$callee" is a copy of `callee`.
std::string_view strip_clone_prefix(std::string_view symbol) {
  const size_t second = symbol.starts_with('$') ? symbol.find('$', 1) : std::string_view::npos;
  return second == std::string_view::npos ? symbol : symbol.substr(second + 1);
}

std::vector<UnresolvedBankEntry> list_unresolved_bank_entries(const ElfImage& image) {
  std::vector<UnresolvedBankEntry> entries;
  for (const ElfSection& section : image.sections()) {
    if (section.name != ".rel.nv.constant4" && section.name != ".rela.nv.constant4") continue;
    for (const ElfRelocation& relocation : image.read_relocations(section)) {
      const ElfSymbol& symbol = image.symbols()[relocation.symbol];
      if (symbol.section == 0 && symbol.type == STT_FUNC && relocation.offset < kConstantBankBytes)
        entries.push_back({static_cast<uint32_t>(relocation.offset), std::string(symbol.name)});
    }
  }
  return entries;
}

}  // namespace

struct Module::State {
  explicit State(ElfImage opened);

  const ElfSymbol& get_first_symbol(const CodeSection& section) const {
    return image.symbols()[section.functions.front()];
  }
  DeviceAddress get_address(const CodeSection& section) const { return DeviceAddress(get_first_symbol(section).value); }
  const CodeSection* find_section_by_symbol(uint32_t symbol) const;
  const CodeSection* find_section_by_address(DeviceAddress address) const;
  KernelLayout get_layout(const CodeSection& kernel) const;
  ReachableCode find_reachable_code(const CodeSection& kernel, const ReachLimits& reach) const;
  void append_section(const CodeSection& section, KernelImage& kernel) const;
  void relocate_code(const CodeSection& section, InstructionIndex first, KernelImage& kernel) const;

  ElfImage image;
  std::unordered_map<uint32_t, CodeSection> sections;  // By index. Each has a function and an instruction.
  std::map<std::string_view, const CodeSection*> kernels;
  std::map<DeviceAddress, const CodeSection*> loaded;
  std::unordered_map<uint32_t, uint32_t> register_counts;
  std::mutex mutex;  // Held by extract_kernel(), for `tables` and the caches of libdw.
  std::optional<DebugTables> tables;
};

Module::State::State(ElfImage opened)
    : image(std::move(opened)), register_counts(read_register_counts(image.get_section_bytes(".nv.info"))) {
  const auto symbols = image.symbols();
  for (uint32_t index = 0; index < symbols.size(); ++index) {
    const ElfSection& section = image.sections()[symbols[index].section];
    if (symbols[index].type != STT_FUNC || !section.is_code() || section.size < kInstructionBytes) continue;
    sections[symbols[index].section].section = &section;
    sections[symbols[index].section].functions.push_back(index);
  }
  for (const ElfSection& section : image.sections()) {
    const auto described = sections.find(section.info);
    if (described == sections.end()) continue;
    if (section.name.starts_with(".nv.info.")) described->second.info = section.bytes;
    if (section.name.starts_with(".nv.shared.")) described->second.shared_size = section.size;
    if (section.type == SHT_REL || section.type == SHT_RELA) described->second.relocations.push_back(&section);
  }
  for (auto& [index, section] : sections) {
    std::ranges::stable_sort(section.functions, {}, [&](uint32_t symbol) {
      return std::pair(symbols[symbol].value, !symbols[symbol].is_kernel);
    });
    if (get_first_symbol(section).is_kernel) kernels.emplace(get_first_symbol(section).name, &section);
    if (get_address(section).value != 0) loaded.emplace(get_address(section), &section);
  }
}

const CodeSection* Module::State::find_section_by_symbol(uint32_t symbol) const {
  if (symbol >= image.symbols().size()) return nullptr;
  const auto found = sections.find(image.symbols()[symbol].section);
  return found == sections.end() ? nullptr : &found->second;
}

const CodeSection* Module::State::find_section_by_address(DeviceAddress address) const {
  const auto after = loaded.upper_bound(address);
  if (after == loaded.begin()) return nullptr;
  const auto& [start, section] = *std::prev(after);
  return address - start < section->section->size ? section : nullptr;
}

KernelLayout Module::State::get_layout(const CodeSection& kernel) const {
  FunctionInfo info = read_function_info(kernel.info);
  const auto count = register_counts.find(kernel.functions.front());
  return {.registers = count == register_counts.end() ? kernel.section->info >> 24 : count->second,
          .parameter_base = info.parameter_base,
          .parameters = std::move(info.parameters),
          .static_shared = static_cast<uint32_t>(kernel.shared_size)};
}

ReachableCode Module::State::find_reachable_code(const CodeSection& kernel, const ReachLimits& reach) const {
  std::vector<const CodeSection*> found = {&kernel};
  std::set<const CodeSection*> seen = {&kernel};
  const auto is_new = [&](const CodeSection* callee) {
    return callee != nullptr && !get_first_symbol(*callee).is_kernel && get_address(*callee).value != 0 &&
           !seen.contains(callee);
  };
  const auto add = [&](const CodeSection* callee) {
    if (is_new(callee)) found.push_back(*seen.insert(callee).first);
  };
  for (const DeviceAddress address_hint : reach.called_addresses) add(find_section_by_address(address_hint));
  std::vector<std::string> external_callees;
  bool may_call_any_function = !tables->has_graph;
  for (size_t next = 0; next < found.size(); ++next) {
    const CodeSection& caller = *found[next];
    for (const uint32_t function : caller.functions) {
      may_call_any_function = may_call_any_function || tables->graph.indirect_callers.contains(function);
      for (auto [call, end] = tables->graph.calls.equal_range(function); call != end; ++call) {
        add(find_section_by_symbol(call->second));
        if (find_section_by_symbol(call->second) == nullptr && call->second < image.symbols().size())
          external_callees.emplace_back(image.symbols()[call->second].name);
      }
    }
    for (const ElfSection* relocations : caller.relocations)
      for (const ElfRelocation& relocation : image.read_relocations(*relocations))
        add(find_section_by_symbol(relocation.symbol));
  }
  uint64_t other_instruction_count = 0;
  if (may_call_any_function)
    for (const auto& [start, section] : loaded)
      other_instruction_count += is_new(section) ? section->section->size / kInstructionBytes : 0;
  const bool fits = other_instruction_count <= reach.max_instructions;
  if (may_call_any_function && fits)
    for (const auto& [start, section] : loaded) add(section);
  std::ranges::sort(found, {}, [&](const CodeSection* section) { return get_address(*section); });
  return {std::move(found), fits ? 0 : other_instruction_count, std::move(external_callees)};
}

void Module::State::append_section(const CodeSection& section, KernelImage& kernel) const {
  Code& code = kernel.code;
  const InstructionIndex first(code.instructions.size());
  const DeviceAddress start = get_address(section);
  const uint64_t count = section.section->size / kInstructionBytes;
  const auto bytes = section.section->bytes.first(count * kInstructionBytes);
  kernel.machine_code.insert(kernel.machine_code.end(), bytes.begin(), bytes.end());
  relocate_code(section, first, kernel);

  std::map<uint64_t, std::string_view> starts;  // Aliases share a start.
  for (const uint32_t symbol : section.functions)
    starts.emplace((image.symbols()[symbol].value - start.value) / kInstructionBytes, image.symbols()[symbol].name);
  for (uint64_t at = 0; at < count; ++at) {
    if (const auto function = starts.find(at); function != starts.end())
      code.functions.push_back({std::string(strip_clone_prefix(function->second)), first + at});
    ++code.functions.back().count;
    code.instructions.push_back(
        {.address = start + (at * kInstructionBytes), .function = static_cast<uint32_t>(code.functions.size() - 1)});
  }
  for (const auto& [branch, targets] : read_function_info(section.info).branch_targets) {
    if (branch.value >= bytes.size()) continue;
    auto& indexes = code.instructions[first.value + (branch.value / kInstructionBytes)].targets;
    for (const CodeOffset target : std::set(targets.begin(), targets.end()))
      if (target.value < bytes.size()) indexes.push_back(first + (target.value / kInstructionBytes));
  }
}

// The image that the driver gives a debugger has its symbols and debug sections right, but not its code: the halves of
// an address in a MOV are still 0, and the target of a CALL.ABS is garbled.
void Module::State::relocate_code(const CodeSection& section, InstructionIndex first, KernelImage& kernel) const {
  const auto bytes = std::span(kernel.machine_code).subspan(size_t{first.value} * kInstructionBytes);
  for (const ElfSection* relocations : section.relocations) {
    for (ElfRelocation relocation : image.read_relocations(*relocations)) {
      if (relocation.offset >= bytes.size()) continue;
      const ElfSymbol& symbol = image.symbols()[relocation.symbol];
      relocation.has_implicit_addend = false;
      if (symbol.section == 0 || !apply_relocation(relocation, symbol.value, bytes))
        kernel.unresolved.push_back({first + (relocation.offset / kInstructionBytes), std::string(symbol.name)});
    }
  }
}

Module::Module(std::unique_ptr<State> state) : state_(std::move(state)) {}
Module::Module(Module&&) noexcept = default;
Module& Module::operator=(Module&&) noexcept = default;
Module::~Module() = default;

Result<Module> Module::open_relocated(Bytes image) {
  CUDARR_TRY(elf, ElfImage::open(std::move(image)));
  return Module(std::make_unique<State>(std::move(elf)));
}

Result<Module> Module::open_cubin(Bytes image, DeviceAddress base) {
  CUDARR_TRY(elf, ElfImage::open(std::move(image)));
  assign_addresses(elf, base);
  apply_relocations(elf);
  return Module(std::make_unique<State>(std::move(elf)));
}

std::string Module::architecture() const { return format_text("sm_{}", state_->image.sm()); }

std::vector<std::string> Module::list_kernel_symbols() const {
  std::vector<std::string> symbols;
  symbols.reserve(state_->kernels.size());
  for (const auto& [name, section] : state_->kernels) symbols.emplace_back(name);
  return symbols;
}

std::optional<KernelLayout> Module::find_layout(std::string_view kernel) const {
  const auto found = state_->kernels.find(kernel);
  if (found == state_->kernels.end()) return std::nullopt;
  return state_->get_layout(*found->second);
}

std::optional<std::string> Module::find_function_at(DeviceAddress address) const {
  const CodeSection* section = state_->find_section_by_address(address);
  if (section == nullptr) return std::nullopt;
  return std::string(state_->get_first_symbol(*section).name);
}

std::vector<Variable> Module::list_variables() const {
  std::vector<Variable> found;
  for (const ElfSymbol& symbol : state_->image.symbols()) {
    if (symbol.type == STT_SECTION || symbol.size == 0 || symbol.value == 0) continue;
    if (state_->image.sections()[symbol.section].is_global_memory())
      found.push_back({std::string(symbol.name), DeviceAddress(symbol.value), symbol.size});
  }
  return found;
}

std::vector<ConstantBank> Module::list_constant_banks(std::string_view kernel) const {
  constexpr std::string_view kPrefix = ".nv.constant";
  std::vector<ConstantBank> banks;
  for (const ElfSection& section : state_->image.sections()) {
    // The name is ".nv.constant4", or ".nv.constant2.KERNEL".
    if (!section.name.starts_with(kPrefix) || section.bytes.size() > kConstantBankBytes) continue;
    const std::string_view suffix = section.name.substr(kPrefix.size());
    const size_t dot = suffix.find('.');
    if (dot != std::string_view::npos && suffix.substr(dot + 1) != kernel) continue;
    const unsigned index = parse_integer<uint8_t>(suffix.substr(0, dot)).value_or(0);
    if (index != 0 && std::ranges::find(banks, index, &ConstantBank::index) == banks.end())
      banks.push_back({index, Bytes(section.bytes.begin(), section.bytes.end())});
  }
  return banks;
}

// In a relocated image a symbol has its address, and its section has none. The section's lowest symbol is at its start.
std::string Module::find_string_literal(DeviceAddress address) const {
  const auto symbols = state_->image.symbols();
  const auto literal = std::ranges::find_if(symbols, [&](const ElfSymbol& symbol) {
    return symbol.value == address.value &&
           (symbol.name.starts_with("$str") || symbol.name.starts_with("assertMessage"));
  });
  if (literal == symbols.end()) return {};
  uint64_t start = literal->value;
  for (const ElfSymbol& symbol : symbols)
    if (symbol.section == literal->section && symbol.size != 0) start = std::min(start, symbol.value);
  const std::string_view text =
      read_string_at(state_->image.sections()[literal->section].bytes, literal->value - start);
  return std::string(text.size() + 1 == literal->size ? text : "");
}

Result<KernelImage> Module::extract_kernel(std::string_view symbol, const ReachLimits& reach) const {
  const auto found = state_->kernels.find(symbol);
  if (found == state_->kernels.end()) return fail("the GPU module has no kernel {}", symbol);
  const CodeSection& kernel_section = *found->second;
  if (state_->get_address(kernel_section).value == 0) return fail("the driver has not loaded kernel {}", symbol);
  const std::scoped_lock lock(state_->mutex);
  const DebugTables& tables = state_->tables ? *state_->tables : state_->tables.emplace(state_->image);

  const ReachableCode reached = state_->find_reachable_code(kernel_section, reach);
  KernelImage kernel{.code = {.architecture = architecture()},
                     .layout = state_->get_layout(kernel_section),
                     .omitted_instruction_count = reached.omitted_instruction_count};
  kernel.external_callees = reached.external_callees;
  kernel.unresolved_bank_entries = list_unresolved_bank_entries(state_->image);
  const FunctionInfo kernel_info = read_function_info(kernel_section.info);
  kernel.required_block = kernel_info.required_block;
  kernel.required_cluster = kernel_info.required_cluster;
  if (kernel_info.grid_counts_clusters) kernel.grid_scale = kernel_info.required_cluster;
  Code& code = kernel.code;
  std::vector<size_t> ends;
  for (const CodeSection* section : reached.sections) {
    if (!code.instructions.empty() && state_->get_address(*section) <= code.instructions.back().address)
      return fail("functions that kernel {} calls overlap in the GPU module", symbol);
    if (section->section->size > UINT64_MAX - state_->get_address(*section).value)
      return fail("the code of kernel {} runs past the last address in the GPU module", symbol);
    if (section == &kernel_section) code.entry = InstructionIndex(code.instructions.size());
    state_->append_section(*section, kernel);
    ends.push_back(code.instructions.size());
  }

  std::vector<std::span<Instruction>> sections;
  sections.reserve(ends.size());
  for (size_t start = 0; const size_t end : ends)
    sections.push_back(std::span(code.instructions).first(end).subspan(std::exchange(start, end)));
  add_source_locations(code, sections, tables.lines, tables.entries ? &*tables.entries : nullptr);
  if (code.locations.empty())
    kernel.ptx =
        add_ptx_locations(code, sections, tables.ptx_lines, state_->image.get_section_bytes(".nv_debug_ptx_txt"));
  for (const Function& function : code.functions)
    std::ranges::move(tables.frames.get_unwind_rules(code, function), std::back_inserter(code.unwind));
  if (tables.entries) code.debug_image = strip_debug_image(state_->image, code);
  return kernel;
}

}  // namespace cudarr
