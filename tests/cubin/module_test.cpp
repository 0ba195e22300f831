#include "cubin/module.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <random>
#include <ranges>
#include <set>

#include "common/system.h"
#include "cubin/elf_image.h"
#include "tests/support/nvcc.h"
#include "tests/support/paths.h"

namespace cudarr {
namespace {

using Names = std::set<std::string>;
constexpr DeviceAddress kBase(0x7f12'3400'0000);

std::filesystem::path get_data_path(const std::string& name) {
  return test::get_source_path("tests/cubin/data/" + name);
}

Bytes read_file_bytes(const std::filesystem::path& path) {
  const std::string text = read_file(path).value();
  return {text.begin(), text.end()};
}

Names get_function_names(const Code& code) {
  Names names;
  for (const Function& function : code.functions) names.insert(function.symbol);
  return names;
}

const Function& find_function(const Code& code, std::string_view symbol) {
  return code.functions.at(std::ranges::find(code.functions, symbol, &Function::symbol) - code.functions.begin());
}

std::vector<uint32_t> get_inline_stack_lines(const Code& code, const Instruction& instruction) {
  std::vector<uint32_t> lines;
  for (auto location = instruction.location; location; location = code.locations[*location].caller)
    lines.push_back(code.locations[*location].line);
  return lines;
}

Names get_inlined_names(const Code& code) {
  Names names;
  for (const SourceLocation& location : code.locations)
    if (location.caller) names.insert(location.inlined);
  return names;
}

uint64_t extract_bits(const KernelImage& kernel, size_t instruction, unsigned first, unsigned count) {
  __extension__ unsigned __int128 word = 0;
  std::memcpy(&word, &kernel.machine_code[instruction * kInstructionBytes], kInstructionBytes);
  return static_cast<uint64_t>(word >> first) & ((uint64_t{1} << count) - 1);
}

void expect_well_formed(const KernelImage& kernel) {
  const Code& code = kernel.code;
  ASSERT_EQ(kernel.machine_code.size(), code.instructions.size() * kInstructionBytes);
  ASSERT_LT(code.entry.value, code.instructions.size());
  EXPECT_TRUE(std::ranges::is_sorted(code.instructions, {}, &Instruction::address));
  EXPECT_TRUE(std::ranges::is_sorted(code.unwind, {}, &UnwindRule::first));
  InstructionIndex next;
  for (const auto [index, function] : std::views::enumerate(code.functions)) {
    EXPECT_EQ(function.first, next);
    EXPECT_EQ(code[function.first].function, index);
    EXPECT_TRUE(std::ranges::contains(code.unwind, function.first, &UnwindRule::first));
    next = next + function.count;
  }
  EXPECT_EQ(next.value, code.instructions.size());
  for (const auto [index, location] : std::views::enumerate(code.locations)) {
    EXPECT_LT(location.file, code.files.size());
    EXPECT_TRUE(!location.caller || *location.caller < index);
  }
}

// Each CALL.ABS of sm_90 follows two MOVs that put its return address in R20 and R21. Gives the calls' targets.
std::set<DeviceAddress> check_absolute_calls(const KernelImage& kernel) {
  constexpr uint64_t kMovImmediate = 0x802;
  constexpr uint64_t kCallAbsolute = 0x943;
  std::set<DeviceAddress> targets;
  std::map<uint64_t, uint64_t> moved;
  for (size_t index = 0; index < kernel.code.instructions.size(); ++index) {
    if (extract_bits(kernel, index, 0, 12) == kMovImmediate)
      moved[extract_bits(kernel, index, 16, 8)] = extract_bits(kernel, index, 32, 32);
    if (extract_bits(kernel, index, 0, 12) != kCallAbsolute) continue;
    EXPECT_EQ(moved[21] << 32 | moved[20], kernel.code.instructions[index].address.value + kInstructionBytes);
    targets.emplace((extract_bits(kernel, index, 34, 47) << 8 | extract_bits(kernel, index, 16, 8)) * 4);
  }
  return targets;
}

// The lines, innermost first, that nvdisasm gives the instruction at each offset of each section.
std::map<std::pair<std::string, uint64_t>, std::vector<uint32_t>> parse_disassembled_lines(const std::string& listing) {
  std::map<std::pair<std::string, uint64_t>, std::vector<uint32_t>> found;
  std::string section;
  std::vector<uint32_t> lines;
  bool fresh = true;
  for (const auto part : std::views::split(listing, '\n')) {
    const std::string row(part.begin(), part.end());
    if (row.starts_with(".text.")) section = row.substr(6, row.size() - 7);
    if (row.contains("//## File")) {
      if (std::exchange(fresh, false)) lines.clear();
      lines.push_back(std::stoul(row.substr(row.find(", line ") + 7)));
    } else if (row.starts_with("        /*")) {
      found[{section, std::stoul(row.substr(10), nullptr, 16)}] = lines;
      fresh = true;
    }
  }
  return found;
}

class Compiled : public test::WithNvcc {
 protected:
  static Module open(const std::filesystem::path& cubin) {
    return Module::open_cubin(read_file_bytes(cubin), kBase).value();
  }

  void expect_lines_as_disassembled(const std::filesystem::path& cubin, bool inline_stacks = true) {
    const auto expected = parse_disassembled_lines(run({"nvdisasm", "-gi", "-c", cubin}));
    const Module module = open(cubin);
    for (const std::string& symbol : module.list_kernel_symbols()) {
      const KernelImage kernel = module.extract_kernel(symbol).value();
      expect_well_formed(kernel);
      std::pair<std::string, DeviceAddress> section;
      for (const Instruction& instruction : kernel.code.instructions) {
        const std::string section_symbol = module.find_function_at(instruction.address).value();
        if (section_symbol != section.first) section = {section_symbol, instruction.address};
        auto lines = get_inline_stack_lines(kernel.code, instruction);
        if (!inline_stacks) lines.resize(1);
        ASSERT_EQ(lines, expected.at({section_symbol, instruction.address - section.second}))
            << section_symbol << "+" << instruction.address - section.second;
      }
    }
  }
};

void expect_optimised_kernels(const Module& module) {
  EXPECT_EQ(module.architecture(), "sm_90");
  EXPECT_EQ(module.list_kernel_symbols(), (std::vector<std::string>{"choose", "large", "plain"}));
  const KernelImage kernel = module.extract_kernel("choose").value();
  expect_well_formed(kernel);
  EXPECT_EQ(kernel.layout, module.find_layout("choose"));
  const auto banks = module.list_constant_banks("plain");
  EXPECT_EQ(std::ranges::count(banks, 2, &ConstantBank::index), 0);
  ASSERT_EQ(std::ranges::count(banks, kVariableBank, &ConstantBank::index), 1);
  EXPECT_EQ(std::ranges::find(banks, kVariableBank, &ConstantBank::index)->bytes, (Bytes{4, 0, 0, 0}));
  EXPECT_EQ(kernel.layout.parameter_base, 0x210);
  EXPECT_EQ(kernel.layout.parameters, (std::vector<Parameter>{{0, 8}, {8, 4}, {12, 1}, {16, 8}}));
  EXPECT_EQ(kernel.layout.static_shared, 1024 + (40 * 4));
  EXPECT_GT(kernel.layout.registers, 20);
  EXPECT_EQ(module.find_layout("large")->parameters, (std::vector<Parameter>{{0, 8}, {8, 6000}}));
  EXPECT_EQ(get_function_names(kernel.code), (Names{"choose", "_Z9fibonaccii", "_Z6scaledi"}));
  EXPECT_EQ(get_inlined_names(kernel.code), (Names{"_Z6squarei", "_Z11two_squaresi"}));
  EXPECT_TRUE(kernel.code.debug_image.empty());

  constexpr uint64_t kBrx = 0x949;
  size_t branches = 0;
  for (const auto [index, instruction] : std::views::enumerate(kernel.code.instructions)) {
    EXPECT_EQ(!instruction.targets.empty(), extract_bits(kernel, index, 0, 12) == kBrx);
    branches += instruction.targets.size();
  }
  EXPECT_GE(branches, 2);

  const Function& recursive = find_function(kernel.code, "_Z9fibonaccii");
  const auto rule = std::ranges::find_if(kernel.code.unwind, [&](const UnwindRule& candidate) {
    return candidate.first >= recursive.first && candidate.return_register &&
           std::ranges::contains(candidate.saved, *candidate.return_register, &SavedRegister::reg);
  });
  ASSERT_NE(rule, kernel.code.unwind.end());
  EXPECT_EQ(rule->return_base, kernel.code[kernel.code.entry].address);
  EXPECT_FALSE(rule->wide_return);
  EXPECT_GT(rule->frame_offset, 0);
  EXPECT_FALSE(kernel.code.unwind.front().return_register);
}

TEST_F(Compiled, OptimisedKernelsHaveLayoutClonesBranchesAndLines) {
  const auto cubin = compile(get_data_path("kernels.cu"), {"-arch=sm_90", "-lineinfo"});
  expect_optimised_kernels(open(cubin));
  expect_lines_as_disassembled(cubin);
  const CodeFile file = open(cubin).extract_kernel("plain")->code.files.at(0);
  EXPECT_EQ(file.path, get_data_path("kernels.cu"));
  EXPECT_EQ(file.size, std::filesystem::file_size(file.path));
}

TEST(Module, ReadsTheCubinsOfCuda12) {
  expect_optimised_kernels(Module::open_cubin(read_file_bytes(get_data_path("kernels_cuda12.cubin")), kBase).value());
}

TEST_F(Compiled, WithoutLineInformationThereAreNoSourceLocations) {
  const KernelImage kernel =
      open(compile(get_data_path("kernels.cu"), {"-arch=sm_100"})).extract_kernel("choose").value();
  expect_well_formed(kernel);
  EXPECT_EQ(kernel.code.architecture, "sm_100");
  EXPECT_EQ(kernel.layout.parameter_base, 0x380);
  EXPECT_TRUE(kernel.code.locations.empty());
}

TEST_F(Compiled, DebugBuildsHaveCalleesInlinedCallsAndVariables) {
  for (const std::string architecture : {"-arch=sm_80", "-arch=sm_90"}) {
    const auto cubin = compile(get_data_path("kernels.cu"), {architecture, "-G"});
    expect_lines_as_disassembled(cubin, false);
    const Module module = open(cubin);
    EXPECT_EQ(get_function_names(module.extract_kernel("choose")->code),
              (Names{"choose", "_Z9fibonaccii", "_Z6scaledi"}));
    const Code code = module.extract_kernel("plain")->code;
    EXPECT_EQ(get_function_names(code), Names{"plain"});
    EXPECT_EQ(get_inlined_names(code), (Names{"_Z6squarei", "_Z11two_squaresi"}));
    std::set<std::vector<uint32_t>> inline_stacks;
    for (const Instruction& instruction : code.instructions)
      inline_stacks.insert(get_inline_stack_lines(code, instruction));
    EXPECT_EQ(inline_stacks, (std::set<std::vector<uint32_t>>{{33}, {8, 33}, {9, 33}, {6, 8, 33}, {6, 9, 33}}));
    EXPECT_TRUE(as_text(code.debug_image).contains("two_squares"));
    EXPECT_TRUE(as_text(code.debug_image).contains("arg %rd"));  // All that stays of the PTX that loads a parameter.
    for (const char* ptx : {"ld.param", "mul.lo", "[plain_param_0]", "[choose_param_0]"})
      EXPECT_FALSE(as_text(code.debug_image).contains(ptx)) << ptx;
  }
}

TEST_F(Compiled, LinkedObjectsKeepTheirOwnInlinedNamesAndCalls) {
  const auto linked = directory_.path() / "linked.cubin";
  run({"nvlink", "-arch=sm_90", compile(get_data_path("kernels.cu"), {"-arch=sm_90", "-lineinfo", "-rdc=true"}),
       compile(get_data_path("second.cu"), {"-arch=sm_90", "-lineinfo", "-rdc=true"}), "-o", linked});
  expect_lines_as_disassembled(linked);
  const Module module = open(linked);
  EXPECT_EQ(get_inlined_names(module.extract_kernel("second")->code), Names{"_Z17cube_of_successori"});
  const KernelImage kernel = module.extract_kernel("choose").value();
  EXPECT_EQ(check_absolute_calls(kernel),
            (std::set{kernel.code[find_function(kernel.code, "_Z9fibonaccii").first].address,
                      kernel.code[find_function(kernel.code, "_Z6scaledi").first].address}));
  std::map<std::string, uint64_t> sizes;
  for (const Variable& variable : module.list_variables()) sizes[variable.symbol] = variable.size;
  EXPECT_EQ(sizes, (std::map<std::string, uint64_t>{{"table", 16}, {"zeroed", 36}}));
}

TEST(Module, CompletesTheCodeOfTheDriversImage) {
  const Module module =
      Module::open_relocated(read_file_bytes(get_data_path("null_virtual_call_G.relocated.elf"))).value();
  const KernelImage build = module.extract_kernel("_Z15build_materialsPP8Material").value();
  expect_well_formed(build);
  EXPECT_EQ(get_function_names(build.code), (Names{"_Z15build_materialsPP8Material", "_Z13make_materiali"}));
  const DeviceAddress callee = build.code[find_function(build.code, "_Z13make_materiali").first].address;
  EXPECT_EQ(check_absolute_calls(build), (std::set{DeviceAddress(0), callee}));
  ASSERT_EQ(build.unresolved.size(), 2);
  EXPECT_EQ(build.unresolved[0].symbol, "malloc");
  EXPECT_EQ(get_inline_stack_lines(build.code, build.code[build.code.entry]), std::vector<uint32_t>{25});
  EXPECT_EQ(module.find_function_at(callee + 32), "_Z13make_materiali");
  EXPECT_EQ(module.find_function_at(callee - 16), std::nullopt);
  EXPECT_FALSE(build.code.debug_image.empty());
}

TEST(Module, AnIndirectCallMayReachEveryFunction) {
  const Module module =
      Module::open_relocated(read_file_bytes(get_data_path("null_virtual_call_G.relocated.elf"))).value();
  const std::string kernel = "_Z10shade_hitsPKP8MaterialPK3HitPfi";
  EXPECT_EQ(get_function_names(module.extract_kernel(kernel)->code),
            (Names{kernel, "_Z13make_materiali", "_ZNK13MatteMaterial5shadeEf", "_ZNK14MirrorMaterial5shadeEf"}));
}

TEST(Module, OmitsCalleesOverTheLimitExceptThoseWithStoppedWarps) {
  const Module module =
      Module::open_relocated(read_file_bytes(get_data_path("null_virtual_call_G.relocated.elf"))).value();
  const std::string kernel = "_Z10shade_hitsPKP8MaterialPK3HitPfi", matte = "_ZNK13MatteMaterial5shadeEf";
  const KernelImage original = module.extract_kernel(kernel).value();
  const uint64_t others = original.code.instructions.size() - find_function(original.code, kernel).count;
  EXPECT_EQ(module.extract_kernel(kernel, {.max_instructions = others})->code, original.code);
  EXPECT_EQ(original.omitted_instruction_count, 0);

  const KernelImage kernel_only = module.extract_kernel(kernel, {.max_instructions = others - 1}).value();
  expect_well_formed(kernel_only);
  EXPECT_EQ(get_function_names(kernel_only.code), Names{kernel});
  EXPECT_EQ(kernel_only.omitted_instruction_count, others);

  const Function& callee = find_function(original.code, matte);
  const DeviceAddress other_kernel =
      module.extract_kernel("_Z15build_materialsPP8Material")
          .transform([](const auto& image) { return image.code[image.code.entry].address; })
          .value();
  const std::vector addresses = {original.code[callee.first + 3].address, other_kernel, DeviceAddress(16)};
  const KernelImage stopped =
      module.extract_kernel(kernel, {.max_instructions = 0, .called_addresses = addresses}).value();
  expect_well_formed(stopped);
  EXPECT_EQ(get_function_names(stopped.code), (Names{kernel, matte}));
  EXPECT_EQ(stopped.omitted_instruction_count, others - callee.count);
  EXPECT_EQ(module.extract_kernel("_Z15build_materialsPP8Material", {.max_instructions = 0})->omitted_instruction_count,
            0);
}

TEST(Module, LinkedFunctionsReturnThroughAPairOfRegisters) {
  const Module module =
      Module::open_relocated(read_file_bytes(get_data_path("ok_divergent_recursion_rdc.relocated.elf"))).value();
  const KernelImage kernel = module.extract_kernel("_Z9score_allPji").value();
  expect_well_formed(kernel);
  EXPECT_EQ(check_absolute_calls(kernel).size(), 2);
  const Function& recursive = find_function(kernel.code, "_Z11tree_weightji");
  const auto rule = std::ranges::find(kernel.code.unwind, recursive.first, &UnwindRule::first);
  EXPECT_EQ(rule->return_register, parse_register("R20"));
  EXPECT_TRUE(rule->wide_return);
  EXPECT_EQ(rule[0].frame_offset, 0);
  EXPECT_GT(rule[1].frame_offset, 0);
}

TEST(Module, ReportsErrorsForInvalidImages) {
  EXPECT_EQ(Module::open_relocated({}).error().message, "the GPU module is not an ELF file");
  EXPECT_TRUE(
      Module::open_relocated(read_file_bytes("/proc/self/exe")).error().message.contains("not of 64-bit CUDA code"));
  Bytes image = read_file_bytes(get_data_path("kernels_cuda12.cubin"));
  EXPECT_EQ(Module::open_cubin(image, kBase)->extract_kernel("nosuch").error().message,
            "the GPU module has no kernel nosuch");
  const Module unloaded = Module::open_relocated(image).value();
  EXPECT_TRUE(unloaded.extract_kernel(unloaded.list_kernel_symbols().at(0)).error().message.contains("has not loaded"));
  image.resize(image.size() / 2);
  EXPECT_FALSE(Module::open_cubin(image, kBase));
}

TEST(Module, CodeThatRunsPastTheLastAddressIsRefused) {
  ElfImage image = ElfImage::open(read_file_bytes(get_data_path("null_virtual_call_G.relocated.elf"))).value();
  for (size_t index = 0; index < image.symbols().size(); ++index)
    if (image.symbols()[index].is_kernel) image.set_symbol_value(index, 0 - uint64_t{kInstructionBytes});
  const Module module = Module::open_relocated(image.bytes()).value();
  const auto kernel = module.extract_kernel(module.list_kernel_symbols().at(0));
  ASSERT_FALSE(kernel);
  EXPECT_TRUE(kernel.error().message.contains("past the last address")) << kernel.error().message;
}

TEST(Module, DamagedImagesGiveAnErrorOrAWellFormedKernel) {
  const Bytes original = read_file_bytes(get_data_path("null_virtual_call_G.relocated.elf"));
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same damage in every run.
  for (int round = 0; round < 200; ++round) {
    Bytes image = original;
    for (int damage = 0; damage < 40; ++damage) image[random() % image.size()] = random();
    const auto module = Module::open_relocated(image);
    if (!module) continue;
    for (const std::string& symbol : module->list_kernel_symbols())
      if (const auto kernel = module->extract_kernel(symbol)) expect_well_formed(*kernel);
  }
}

}  // namespace
}  // namespace cudarr
