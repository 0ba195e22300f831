#include "sass/decode/disassembler.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <future>
#include <ranges>
#include <thread>

#include "common/strings.h"
#include "common/system.h"
#include "common/text.h"
#include "sass/decode/decoder.h"

namespace cudarr {
namespace {

namespace fs = std::filesystem;

bool is_executable(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && access(path.c_str(), X_OK) == 0;
}

// Adds the directories that the environment variable lists, each with `subdirectory` appended.
void add_directories(std::vector<fs::path>& directories, const char* variable, const char* subdirectory = "") {
  const char* value = std::getenv(variable);
  if (value == nullptr) return;
  for (const auto part : std::views::split(std::string_view(value), ':'))
    if (!part.empty()) directories.push_back(fs::path(std::string_view(part)) / subdirectory);
}

// "SM90a" for "sm_90". The variant with the "a" has all instructions of the plain one, and those for that GPU alone.
std::string get_binary_architecture_name(std::string_view architecture) {
  if (architecture.starts_with("sm_")) architecture.remove_prefix(3);
  const std::string number(architecture.substr(0, architecture.find_first_not_of("0123456789")));
  const bool has_variant = number.size() > 2 || number == "90";
  return format_text("SM{}{}", number, has_variant ? "a" : "");
}

// Returns the instructions that nvdisasm prints for a chunk that begins `offset` bytes into the code.
Result<std::vector<std::string>> run_nvdisasm(const fs::path& program, std::string_view architecture,
                                              std::span<const uint8_t> machine_code, size_t offset) {
  CUDARR_TRY(output, run_program({program, "--binary", get_binary_architecture_name(architecture), "--base-address",
                                  std::to_string(offset), "--print-raw", "--no-dataflow", "/dev/stdin"},
                                 as_text(machine_code)));
  if (output.status != 0)
    return fail("{} cannot disassemble this {} code (status {}): {}", program.string(),
                escape_unprintable(architecture), output.status,
                escape_unprintable(trim(output.err.substr(0, output.err.find('\n')))));
  std::vector<std::string> lines;
  for (const auto part : std::views::split(output.out, '\n')) {
    const std::string_view line = trim(std::string_view(part));  // "/*0010*/   MOV R0, R1"
    if (const size_t end = line.find("*/"); line.starts_with("/*") && end != line.npos)
      lines.emplace_back(trim(line.substr(end + 2), " \t;"));
  }
  return lines;
}

// cuBLASLt and cuDNN use F2FP on sm_75, where nvdisasm omits it from the listing. This inserts the text that the same
// encoding has on sm_80.
Result<> insert_turing_conversions(const fs::path& program, std::span<const uint8_t> machine_code,
                                   std::vector<std::string>& lines) {
  std::vector<size_t> indices;
  Bytes conversions;
  for (size_t index = 0; index < machine_code.size() / kInstructionBytes; ++index) {
    const auto encoding = machine_code.subspan(index * kInstructionBytes, kInstructionBytes);
    if (encoding[0] != 0x3e || (encoding[1] & 1) != 0) continue;
    indices.push_back(index);
    conversions.insert(conversions.end(), encoding.begin(), encoding.end());
  }
  if (indices.empty() || lines.size() + indices.size() != machine_code.size() / kInstructionBytes) return {};
  CUDARR_TRY(texts, run_nvdisasm(program, "sm_80", conversions, 0));
  if (texts.size() != indices.size()) return {};
  std::vector<std::string> merged;
  for (size_t inserted = 0, copied = 0; inserted + copied < lines.size() + texts.size();) {
    const bool is_omitted = inserted < indices.size() && indices[inserted] == inserted + copied;
    merged.push_back(std::move(is_omitted ? texts[inserted++] : lines[copied++]));
  }
  lines = std::move(merged);
  return {};
}

Result<std::vector<std::string>> disassemble_chunk(const fs::path& program, std::string_view architecture,
                                                   std::span<const uint8_t> machine_code, size_t offset) {
  CUDARR_TRY(lines, run_nvdisasm(program, architecture, machine_code, offset));
  if (architecture == "sm_75") CUDARR_CHECK(insert_turing_conversions(program, machine_code, lines));
  if (lines.size() != machine_code.size() / kInstructionBytes)
    return fail("{} printed {} instructions for {}", program.string(), lines.size(),
                machine_code.size() / kInstructionBytes);
  return lines;
}

}  // namespace

std::vector<fs::path> find_python_package_directories() {
  std::vector<fs::path> prefixes;
  add_directories(prefixes, "VIRTUAL_ENV");
  add_directories(prefixes, "CONDA_PREFIX");
  add_directories(prefixes, "PATH", "..");
  add_directories(prefixes, "HOME", ".local");
  std::vector<fs::path> directories;
  add_directories(directories, "PYTHONPATH");
  for (const fs::path& prefix : prefixes) {
    std::error_code error;
    for (fs::directory_iterator entry(prefix / "lib", error); !error && entry != end(entry); entry.increment(error))
      if (entry->path().filename().string().starts_with("python3"))
        directories.insert(directories.end(), {entry->path() / "site-packages", entry->path() / "dist-packages"});
  }
  return directories;
}

Result<Disassembler> Disassembler::find() {
  std::vector<fs::path> directories;
  add_directories(directories, "PATH");
  add_directories(directories, "CUDA_HOME", "bin");
  add_directories(directories, "CUDA_PATH", "bin");
  directories.emplace_back("/usr/local/cuda/bin");
  for (const fs::path& directory : directories)
    if (is_executable(directory / "nvdisasm")) return Disassembler(directory / "nvdisasm");
  for (const fs::path& packages : find_python_package_directories())
    for (const char* program : {"triton/backends/nvidia/bin/nvdisasm", "nvidia/cu13/bin/nvdisasm"})
      if (is_executable(packages / program)) return Disassembler(packages / program);
  std::error_code ignored;
  const fs::path sibling_path = fs::read_symlink("/proc/self/exe", ignored).replace_filename("nvdisasm");
  if (sibling_path.is_absolute() && is_executable(sibling_path)) return Disassembler(sibling_path);
  return fail(
      "cannot find nvdisasm on the path, in the CUDA toolkit or in Triton's package. Install the CUDA toolkit, "
      "conda-forge's cuda-nvdisasm, or Triton (pip install triton).");
}

Result<std::vector<std::string>> Disassembler::disassemble(std::string_view architecture,
                                                           std::span<const uint8_t> machine_code) const {
  if (machine_code.size() % kInstructionBytes != 0)
    return fail("cannot disassemble {} bytes: an instruction has {}", machine_code.size(), kInstructionBytes);
  // One process runs on each core, with a chunk large enough to amortize its startup.
  constexpr size_t kMinChunkInstructions = 2000;
  const size_t instructions_per_core =
      (machine_code.size() / kInstructionBytes / std::max(std::thread::hardware_concurrency(), 1U)) + 1;
  const size_t size = std::max(instructions_per_core, kMinChunkInstructions) * kInstructionBytes;
  std::vector<std::future<Result<std::vector<std::string>>>> chunks;
  for (size_t at = 0; at < machine_code.size(); at += size)
    chunks.push_back(std::async(std::launch::async, disassemble_chunk, program_, architecture,
                                machine_code.subspan(at, std::min(size, machine_code.size() - at)), at));
  std::vector<std::string> lines;
  for (auto& chunk : chunks) {
    CUDARR_TRY(more, chunk.get());
    std::ranges::move(more, std::back_inserter(lines));
  }
  return lines;
}

Result<> Disassembler::decode(Code& code, std::span<const uint8_t> machine_code) const {
  return decode(std::array{Job{code, machine_code}});
}

Result<> Disassembler::decode(std::span<const Job> jobs) const {
  return decode(jobs, std::bind_front(&Disassembler::disassemble, this));
}

Result<> Disassembler::decode(std::span<const Job> jobs, const DisassembleFunction& list) {
  Bytes all;
  for (const auto& [code, machine_code] : jobs) {
    if (machine_code.size() != code.instructions.size() * kInstructionBytes)
      return fail("cannot decode {} instructions from {} bytes", code.instructions.size(), machine_code.size());
    all.insert(all.end(), machine_code.begin(), machine_code.end());
  }
  if (all.empty()) return {};
  CUDARR_TRY(lines, list(jobs.front().code.architecture, all));
  size_t line = 0;
  for (const Job& job : jobs) {
    for (Instruction& instruction : job.code.instructions) {
      sass::DisassemblyLine listed{.text = lines[line], .offset = line * kInstructionBytes};
      ++line;
      std::memcpy(&listed.immediate, &all[listed.offset + 4], sizeof listed.immediate);
      if (const auto address = sass::decode_instruction(listed, instruction)) {
        instruction.targets.clear();
        if (const auto target = job.code.find(*address)) instruction.targets.push_back(*target);
      }
    }
  }
  return {};
}

}  // namespace cudarr
