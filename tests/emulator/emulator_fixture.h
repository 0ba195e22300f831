// Runs a kernel that is written as SASS text.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/format.h"
#include "common/strings.h"
#include "emulator/grid.h"
#include "sass/decode/decoder.h"
#include "sass/semantics/grammar.h"

namespace cudarr::emulator {

inline constexpr DeviceAddress kTestCodeAddress{0x7000'0000'0000}, kTestBufferAddress{0x7100'0000'0000};

// Instructions end in ';'. "name:" before one is a label, and "$name" stands for its offset.
inline Code assemble_code(std::string_view source, std::string architecture = "sm_90") {
  std::vector<std::string> lines;
  std::map<std::string, size_t> labels;
  while (!source.empty()) {
    std::string_view line = trim(sass::take_field(source, ';'), " \n");
    if (line.contains(':')) labels[std::string(sass::take_field(line, ':'))] = lines.size() * kInstructionBytes;
    if (!line.empty()) lines.emplace_back(trim(line, " \n"));
  }
  Code code = {.architecture = std::move(architecture)};
  for (std::string& line : lines) {
    if (const size_t start = line.find('$'); start != std::string::npos) {
      const size_t end = std::min(line.find(',', start), line.size());
      line.replace(start, end - start, format_text("{:#x}", labels.at(line.substr(start + 1, end - start - 1))));
    }
    const uint64_t offset = code.instructions.size() * kInstructionBytes;
    Instruction& instruction = code.instructions.emplace_back(kTestCodeAddress + offset);
    sass::decode_instruction({.text = line, .offset = offset}, instruction);
  }
  return code;
}

// The kernel's parameter is the address of `buffer`, the only mapped global memory.
class TestKernel {
 public:
  // It sets R0 to the thread's index, R1 to the stack pointer, R2:R3 to the buffer, and R4:R5 to the thread's word.
  static constexpr std::string_view kPrologue =
      "S2R R0, SR_TID.X; LDC R1, c[0x0][0x28]; LDC.64 R2, c[0x0][0x210]; IMAD.WIDE R4, R0, 0x4, R2;";
  static constexpr uint32_t kPrologueLength = 4;

  explicit TestKernel(std::string_view body, uint32_t thread_count = kLanes)
      : code(assemble_code(std::string(kPrologue).append(body))), program(code) {
    launch.block_size.x = thread_count;
    launch.parameters.resize(sizeof kTestBufferAddress);
    std::memcpy(launch.parameters.data(), &kTestBufferAddress, sizeof kTestBufferAddress);
    source.add_region(kTestBufferAddress, {reinterpret_cast<const uint8_t*>(buffer.data()), buffer.size() * 4});
  }

  BlockRunner& start(Dim3 block_index = {}) {
    runner.emplace(BlockRunner::create(program, launch, memory, options).value());
    runner->start(block_index);
    return *runner;
  }

  RunStatus run() { return start().run(); }
  const RunResult& get_result() const { return runner->get_result(); }

  // These return nothing for an unknown value.
  std::optional<uint32_t> read_word(size_t index) {
    const MemoryImage image = memory.read({kTestBufferAddress + (4 * index), 4});
    uint32_t word = 0;
    std::memcpy(&word, image.bytes.data(), sizeof word);
    return find_reason(image.reasons.data(), 4) == UnknownReason::kNone ? std::optional(word) : std::nullopt;
  }
  std::optional<uint32_t> read_register(sass::Slot slot, unsigned thread) const {
    const RegisterFile& registers = runner->get_registers(0, thread / kLanes);
    if (registers.unknown[slot].has(thread % kLanes)) return std::nullopt;
    return registers.rows[slot][thread % kLanes];
  }

  UnknownReason get_reason(sass::Slot slot, unsigned thread) const {
    return read_register(slot, thread) ? UnknownReason::kNone
                                       : runner->get_registers(0, thread / kLanes).reasons[slot][thread % kLanes];
  }

  Code code;
  Program program;
  Launch launch = {.static_shared_size = 0x1000};
  RunOptions options = {.max_step_count = 1'000'000};
  std::vector<uint32_t> buffer = std::vector<uint32_t>(4096);  // Its initial content.
  RegionSource source;
  GlobalMemory memory{source};
  std::optional<BlockRunner> runner;
};

}  // namespace cudarr::emulator
