#include "tests/launches/loaded_kernel.h"

#include <elf.h>

#include <algorithm>

#include "cubin/elf_image.h"
#include "cubin/relocation.h"
#include "sass/decode/disassembler.h"
#include "sass/target/target.h"

namespace cudarr::test {
namespace {

std::map<std::string, LoadedVariable> read_variables(const ElfImage& image, const ElfImage& unrelocated) {
  std::map<std::string, LoadedVariable> variables;
  for (size_t index = 0; index < image.symbols().size(); ++index) {
    const ElfSymbol& symbol = image.symbols()[index];
    const ElfSection& section = image.sections()[symbol.section];
    const bool is_constant = section.name == ".nv.constant3";
    if (symbol.type == STT_SECTION || symbol.size == 0 || !(is_constant || section.is_global_memory())) continue;
    LoadedVariable& variable = variables[std::string(symbol.name)] = {symbol.value, is_constant, Bytes(symbol.size)};
    const uint64_t offset = unrelocated.symbols()[index].value;
    if (offset + symbol.size > section.bytes.size()) continue;
    std::ranges::copy(section.bytes.subspan(offset, symbol.size), variable.initial_bytes.begin());
    for (const ElfSection& relocations : image.sections()) {
      if (relocations.info != symbol.section) continue;
      for (const ElfRelocation& relocation : image.read_relocations(relocations))
        if (relocation.offset - offset < symbol.size && image.symbols()[relocation.symbol].type == STT_FUNC)
          variable.pointer_offsets.push_back(relocation.offset - offset);
    }
  }
  return variables;
}

Result<Bytes> clear_unused_sections(const Bytes& cubin, const std::set<std::string>& symbols) {
  CUDARR_TRY(image, ElfImage::open(cubin));
  std::set<uint32_t> unused_code;
  for (const ElfSymbol& symbol : image.symbols())
    if (symbol.is_kernel && !symbols.contains(std::string(symbol.name))) unused_code.insert(symbol.section);
  for (uint32_t index = 0; index < image.sections().size(); ++index) {
    const ElfSection& section = image.sections()[index];
    // Blackwell's cubins hold a second encoding of the code, whose sections may alias those of the first.
    const bool is_second_encoding = section.name.starts_with(".nv.capmerc") || section.name == ".nv.merc.symtab" ||
                                    section.name.starts_with(".nv.merc.rela") ||
                                    section.name.starts_with(".nv.merc.nv.info");
    const bool is_described_unused =
        !section.is_code() && (section.flags & SHF_INFO_LINK) != 0 && unused_code.contains(section.info);
    if (unused_code.contains(index) || is_described_unused || is_second_encoding || section.name.contains("debug_"))
      std::ranges::fill(section.bytes, 0);
  }
  return image.bytes();
}

std::set<std::string> list_launched_symbols(const Capture& capture, uint32_t module_index) {
  std::set<std::string> symbols;
  for (const CapturedLaunch& launch : capture.launches)
    if (launch.module_index == module_index) symbols.insert(launch.symbol);
  return symbols;
}

}  // namespace

emulator::Program LoadedKernel::create_program() const {
  std::vector<emulator::ExternalSymbol> symbols;
  symbols.reserve(image.unresolved.size() + image.unresolved_bank_entries.size());
  for (const auto& [instruction, name] : image.unresolved)
    symbols.push_back({.name = name, .instruction = instruction});
  for (const auto& [offset, name] : image.unresolved_bank_entries)
    symbols.push_back({.name = name, .bank_offset = offset});
  return emulator::Program(image.code, symbols);
}

emulator::Launch LoadedKernel::create_launch(const LaunchShape& shape, const Bytes& parameters) const {
  const Dim3 scale = image.grid_scale;
  emulator::Launch launch{.grid_size = {shape.grid.x * scale.x, shape.grid.y * scale.y, shape.grid.z * scale.z},
                          .block_size = shape.block,
                          .cluster_size = shape.cluster.volume() != 0 ? shape.cluster : image.required_cluster,
                          .static_shared_size = std::max<uint32_t>(
                              image.layout.static_shared, get_target(image.code.architecture).reserved_shared_size),
                          .dynamic_shared_size = shape.dynamic_shared_bytes,
                          .parameters = parameters};
  for (const auto& [index, bytes] : banks) launch.constant_banks.at(index).bytes = bytes;
  return launch;
}

Result<std::map<std::string, LoadedKernel>> load_kernels(const Bytes& cubin, const std::set<std::string>& symbols,
                                                         std::span<const CapturedVariable> variables) {
  CUDARR_TRY(unrelocated, ElfImage::open(cubin));
  CUDARR_TRY(image, ElfImage::open(cubin));
  assign_addresses(image, kModuleBase);
  for (size_t index = 0; index < image.symbols().size(); ++index) {
    const ElfSymbol& symbol = image.symbols()[index];
    if (!image.sections()[symbol.section].is_global_memory()) continue;
    if (const auto found = std::ranges::find(variables, symbol.name, &CapturedVariable::symbol);
        found != variables.end())
      image.set_symbol_value(index, found->address);
  }
  apply_relocations(image);
  const auto loaded_variables = read_variables(image, unrelocated);
  CUDARR_TRY(module, Module::open_relocated(image.bytes()));
  std::map<std::string, LoadedKernel> kernels;
  std::vector<Disassembler::Job> jobs;
  for (const std::string& symbol : symbols) {
    CUDARR_TRY(extracted, module.extract_kernel(symbol));
    LoadedKernel& kernel =
        kernels[symbol] = {std::move(extracted), module.list_constant_banks(symbol), loaded_variables};
    jobs.push_back({kernel.image.code, kernel.image.machine_code});
  }
  CUDARR_TRY(disassembler, Disassembler::find());
  CUDARR_CHECK(disassembler.decode(jobs));
  return kernels;
}

Result<std::map<std::string, LoadedVariable>> list_variables(const Bytes& cubin) {
  CUDARR_TRY(image, ElfImage::open(cubin));
  return read_variables(image, image);
}

Result<> for_each_launch(Capture& capture, const std::function<void(const LoadedKernel&, CapturedLaunch&)>& visit) {
  for (uint32_t index = 0; index < capture.modules.size(); ++index) {
    const auto first = std::ranges::find(capture.launches, index, &CapturedLaunch::module_index);
    if (first == capture.launches.end()) continue;
    CUDARR_TRY(kernels, load_kernels(capture.modules[index], list_launched_symbols(capture, index), first->variables));
    for (CapturedLaunch& launch : capture.launches)
      if (launch.module_index == index) visit(kernels.at(launch.symbol), launch);
  }
  return {};
}

Result<> clear_unused_code(Capture& capture) {
  for (uint32_t index = 0; index < capture.modules.size(); ++index) {
    const std::set<std::string> symbols = list_launched_symbols(capture, index);
    CUDARR_TRY(cubin, symbols.empty() ? Bytes() : clear_unused_sections(capture.modules[index], symbols));
    capture.modules[index] = std::move(cubin);
  }
  return {};
}

}  // namespace cudarr::test
