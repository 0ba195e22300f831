// Checks the opcode table against compiled code: nvdisasm's definitions and uses, and the compiler's stalls.
#include "sass/decode/opcodes.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <ranges>
#include <set>
#include <sstream>

#include "cubin/module.h"
#include "sass/decode/disassembler.h"
#include "sass/target/sm90_encoder.h"
#include "tests/support/nvcc.h"
#include "tests/support/paths.h"

namespace cudarr {
namespace {

using Names = std::set<std::string>;
using SectionOffset = std::pair<std::string, uint64_t>;  // A section's symbol, and an offset in it.

struct Effects {
  Names writes, reads;
};

// The register that each character of a row denotes. The heading names the kinds, then spells the numbers downwards.
std::vector<std::string> parse_column_names(const std::vector<std::string>& heading) {
  const std::map<std::string, std::string> prefixes = {{"GPR", "R"}, {"PRED", "P"}, {"UGPR", "UR"}, {"UPRED", "UP"}};
  std::vector<std::string> names(heading[0].size());
  for (size_t column = 0; column < names.size(); ++column) {
    std::string digits;
    for (const std::string& row : heading)
      if (std::isdigit(row[column]) != 0) digits += row[column];
    if (digits.empty()) continue;
    std::string kind;
    std::istringstream(heading[0].substr(heading[0].rfind('|', column) + 1)) >> kind;
    names[column] = prefixes.at(kind.substr(0, kind.find('|'))) + std::to_string(std::stoi(digits));
  }
  return names;
}

std::map<SectionOffset, Effects> parse_live_ranges(const std::string& listing) {
  std::map<SectionOffset, Effects> effects;
  std::string section;
  std::vector<std::string> heading, names;
  std::istringstream lines(listing);
  for (std::string line; std::getline(lines, line);) {
    if (const std::string_view start = "\t.section\t.text."; line.starts_with(start)) {
      section = line.substr(start.size(), line.find(',') - start.size());
      heading.clear();
      names.clear();
    }
    const size_t table = line.find("// |");
    if (table == line.npos) continue;
    const std::string row = line.substr(table);
    if (names.empty()) {
      heading.push_back(row);
      if (row.contains('#')) names = parse_column_names(heading);
    } else if (const size_t offset = line.find("/*"); offset < table) {
      Effects& found = effects[{section, std::stoull(line.substr(offset + 2), nullptr, 16)}];
      for (const auto& [mark, name] : std::views::zip(row, names)) {
        if (mark == '^' || mark == 'x') found.writes.insert(name);
        if (mark == 'v' || mark == 'x') found.reads.insert(name);
      }
    }
  }
  return effects;
}

void expect_effects(const Instruction& instruction, Effects expected) {
  ASSERT_TRUE(instruction.decoded) << instruction.text;
  // nvdisasm gives a call the effects of its callee, and does not know that what !PT guards never runs.
  if (instruction.flow == Flow::kCall || (instruction.text.starts_with('@') && !instruction.guard)) return;
  Effects found;
  for (const Register reg : instruction.writes) found.writes.insert(to_string(reg));
  for (const Register reg : instruction.reads) found.reads.insert(to_string(reg));
  if (instruction.guard) {
    found.reads.insert(to_string(instruction.guard->predicate));
    found.reads.insert(found.writes.begin(), found.writes.end());  // Lanes that skip it keep their values.
  }
  // It also shows none of R2P's results, and takes the predicate that LDGSTS reads for one.
  if (instruction.opcode == "R2P") expected.writes = found.writes;
  if (instruction.opcode == "LDGSTS") expected.writes.clear();
  EXPECT_EQ(found.writes, expected.writes) << instruction.text;
  EXPECT_TRUE(std::ranges::includes(found.reads, expected.reads))
      << instruction.text << " reads " << testing::PrintToString(expected.reads);
}

struct Control {
  unsigned stall = 0;
  bool sets_scoreboard = false;
};

Control decode_control_bits(const KernelImage& kernel, size_t index) {
  constexpr unsigned kNoScoreboards = 0b111'111;
  uint64_t high = 0;
  std::memcpy(&high, &kernel.machine_code[index * kInstructionBytes + 8], sizeof high);
  return {static_cast<unsigned>(high >> 41 & 15), (high >> 46 & kNoScoreboards) != kNoScoreboards};
}

// Notes how long the compiler waited where a store, a vote or a move comes straight after what it reads. Other things
// can lengthen a wait, so only the shortest for each opcode and latency says what is needed.
void record_stalls(const KernelImage& kernel, std::map<std::pair<std::string, unsigned>, unsigned>& shortest) {
  const std::vector<Instruction>& code = kernel.code.instructions;
  for (size_t index = 0; index < code.size(); ++index) {
    const sm90::Schedule schedule = sm90::get_schedule(code[index]);
    if (schedule.timing != Timing::kFixed) continue;
    EXPECT_FALSE(decode_control_bits(kernel, index).sets_scoreboard) << code[index].text;
    unsigned waited = 0;
    size_t next = index;
    do waited += decode_control_bits(kernel, next++).stall;
    while (next < code.size() && code[next].opcode == "NOP");
    if (next == code.size() || code[next].guard || !Names{"STG", "VOTE", "MOV"}.contains(code[next].opcode)) continue;
    if (std::ranges::find_first_of(code[next].reads, code[index].writes) == code[next].reads.end()) continue;
    unsigned& known = shortest.try_emplace({code[index].opcode, schedule.latency}, waited).first->second;
    known = std::min(known, waited);
  }
}

void expect_targets(const Code& code, const Instruction& instruction) {
  if (instruction.opcode == "BRX") {
    EXPECT_GT(instruction.targets.size(), 1) << instruction.text;
  } else if (instruction.opcode == "BRA" || instruction.opcode == "BSSY" ||
             (instruction.flow == Flow::kCall && instruction.reads.empty())) {
    ASSERT_EQ(instruction.targets.size(), 1) << instruction.text;
    EXPECT_TRUE(instruction.text.ends_with(format_text(" {:#x}", code[instruction.targets[0]].address.value)));
  }
}

class Opcodes : public test::WithNvcc {
 protected:
  void SetUp() override {
    WithNvcc::SetUp();
    if (!disassembler_) GTEST_SKIP() << disassembler_.error().message;
  }

  // Also requires that the code has each of `opcodes`, so that a new compiler cannot quietly empty the test.
  void check(std::string_view source, const std::vector<std::string>& options, Names opcodes) {
    const auto cubin = compile(test::get_source_path(source), options);
    const auto expected = parse_live_ranges(run({disassembler_->program(), "-c", "-plr", "-lrm", "narrow", cubin}));
    const std::string image = read_file(cubin).value();
    const Module module = Module::open_cubin({image.begin(), image.end()}, DeviceAddress(0x7f00'0000'0000)).value();
    for (const std::string& symbol : module.list_kernel_symbols()) {
      KernelImage kernel = module.extract_kernel(symbol).value();
      ASSERT_TRUE(disassembler_->decode(kernel.code, kernel.machine_code));
      std::map<std::string, DeviceAddress> starts;
      for (const Instruction& instruction : kernel.code.instructions) {
        const auto [section, start] =
            *starts.try_emplace(module.find_function_at(instruction.address).value(), instruction.address).first;
        expect_targets(kernel.code, instruction);
        const auto row = expected.find({section, instruction.address - start});
        if (row == expected.end()) continue;  // Code that cannot be reached has none.
        expect_effects(instruction, row->second);
        opcodes.erase(instruction.opcode);
      }
      if (kernel.code.architecture == "sm_90" && !std::ranges::contains(options, "-G")) record_stalls(kernel, waits_);
    }
    EXPECT_EQ(opcodes, Names{});
    for (const auto& [result, waited] : waits_) EXPECT_LE(waited, result.second) << result.first;
  }

  Result<Disassembler> disassembler_ = Disassembler::find();
  std::map<std::pair<std::string, unsigned>, unsigned> waits_;
};

TEST_F(Opcodes, ArithmeticAndLanesMatchTheCompiler) {
  check("tests/cubin/kernels/sass_scalar.cu", {"-arch=sm_90a"},
        {"DFMA", "F2F", "I2F", "HSET2", "R2P", "P2R", "MATCH", "REDUX", "ELECT", "B2R", "CS2R", "BRX", "CALL"});
  EXPECT_FALSE(waits_.empty());
}

TEST_F(Opcodes, MemoryInstructionsMatchTheCompiler) {
  check("tests/cubin/kernels/sass_memory.cu", {"-arch=sm_90a", "-std=c++20"},
        {"ATOM", "ATOMS", "REDG", "LDGSTS", "LDGMC", "SYNCS", "STAS", "UBLKCP", "UTMALDG", "TEX", "TXQ", "SULD"});
}

TEST_F(Opcodes, MatrixInstructionsMatchTheCompiler) {
  check("tests/cubin/kernels/sass_matrix.cu", {"-arch=sm_90a"},
        {"HMMA", "IMMA", "BMMA", "DMMA", "HGMMA", "IGMMA", "QGMMA", "BGMMA", "LDSM", "STSM", "USETMAXREG"});
  EXPECT_FALSE(waits_.empty());
}

TEST_F(Opcodes, DebugBuildsMatchTheCompiler) {
  check("tests/corpus/ok_divergent_recursion.cu", {"-arch=sm_90", "-G"}, {"CALL", "RET", "BMOV"});
}

TEST_F(Opcodes, LaterArchitecturesMatchTheCompiler) {
  for (const char* architecture : {"-arch=sm_100", "-arch=sm_120"})
    check("tests/corpus/ok_matmul_tiled.cu", {architecture}, {"LDCU", "FFMA"});
}

}  // namespace
}  // namespace cudarr
