// Reads the files of collect_forms.py, and prints for each target the share of instructions that have semantics.
#include <algorithm>
#include <iostream>

#include "common/strings.h"
#include "common/system.h"
#include "emulator/program.h"
#include "sass/decode/decoder.h"
#include "sass/semantics/grammar.h"
#include "sass/semantics/lower.h"

namespace cudarr {
namespace {

// Returns the instructions of `lines` as one function, with their counts.
Result<Code> parse_census(const std::string& architecture, std::string_view lines, std::vector<uint64_t>& counts) {
  Code code{.architecture = architecture};
  while (!lines.empty()) {
    std::string_view line = sass::take_field(lines, '\n');
    const auto count = parse_integer<uint64_t>(sass::take_field(line, '\t'));
    sass::take_field(line, '\t');
    const std::string_view text = sass::take_field(line, '\t'), encoding = sass::take_field(line, '\t');
    const auto immediate = encoding.size() == 32 ? parse_integer<uint32_t>(encoding.substr(16, 8), 16) : std::nullopt;
    if (!count || !immediate) return fail("line {} of {} is malformed", counts.size() + 1, architecture);
    Instruction& instruction = code.instructions.emplace_back();
    instruction.address = DeviceAddress(counts.size() * kInstructionBytes);
    if (sass::decode_instruction({.text = text, .immediate = *immediate}, instruction)) {
      // An example's target is not in this function, so it becomes the instruction itself.
      sass::decode_instruction({.text = format_text("{} 0x0", text.substr(0, text.rfind(' ')))}, instruction);
      instruction.targets.emplace_back(counts.size());
    }
    counts.push_back(*count);
  }
  code.functions.push_back({.count = static_cast<uint32_t>(counts.size())});
  return code;
}

// Returns whether the share reaches the project's goal for the target.
Result<bool> print_coverage(const std::filesystem::path& path) {
  CUDARR_TRY(lines, read_file(path));
  std::vector<uint64_t> counts;
  CUDARR_TRY(code, parse_census(path.stem(), lines, counts));
  const emulator::Program program(code);
  uint64_t total = 0, supported = 0, approximate = 0, unmodeled = 0;
  std::string missing;
  for (size_t index = 0; index < counts.size(); ++index) {
    const Instruction& instruction = code.instructions[index];
    total += counts[index];
    if (!program.is_supported(InstructionIndex(index))) {
      missing += format_text("  {:6}  {}\n", counts[index], instruction.text);
      continue;
    }
    const sass::Operation operation = sass::lower(instruction, get_target(code.architecture));
    supported += counts[index];
    if (operation.exactness == sass::Exactness::kApproximate) approximate += counts[index];
    if (operation.family == sass::Family::kTexture) unmodeled += counts[index];
  }
  const auto get_percentage = [&](uint64_t count) { return 100.0 * count / std::max<uint64_t>(total, 1); };
  std::cout << format_text("{}: {:.3f}% of {} instructions in {} forms ({:.3f}% approximate, {:.3f}% textures)\n{}",
                           code.architecture, get_percentage(supported), total, counts.size(),
                           get_percentage(approximate), get_percentage(unmodeled), missing);
  return get_percentage(supported) >= (code.architecture == "sm_90" ? 99.9 : 99.5);
}

}  // namespace
}  // namespace cudarr

int main(int argc, char** argv) {
  if (argc < 2) {
    std::cerr << "usage: form_coverage sm_NN.tsv...\n";
    return 2;
  }
  bool passed = true;
  for (const char* path : std::span(argv + 1, argc - 1)) {
    const auto is_covered = cudarr::print_coverage(path);
    if (!is_covered) std::cerr << "form_coverage: " << is_covered.error().message << '\n';
    passed &= is_covered.value_or(false);
  }
  return passed ? 0 : 1;
}
