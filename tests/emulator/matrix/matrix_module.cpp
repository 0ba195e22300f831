#include "tests/emulator/matrix/matrix_module.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "common/format.h"
#include "common/system.h"
#include "cubin/elf_image.h"
#include "cubin/module.h"
#include "emulator/grid.h"
#include "sass/decode/disassembler.h"
#include "tests/support/must.h"

namespace cudarr::test {
namespace {

template <class Word>
std::span<const uint8_t> view_bytes(std::span<const Word> words) {
  return {reinterpret_cast<const uint8_t*>(words.data()), words.size_bytes()};
}

Bytes set_encoding_bits(Bytes cubin, const std::vector<MatrixForm>& forms) {
  constexpr unsigned kOpcodes[] = {0x23c, 0x237, 0x23f};  // HMMA, IMMA and DMMA.
  const ElfImage image = value_or_throw(ElfImage::open(std::move(cubin)));
  for (size_t index = 0; index < forms.size(); ++index) {
    const std::string name = format_text(".text.form_{}", index);
    const std::span<uint8_t> code = std::ranges::find(image.sections(), name, &ElfSection::name)->bytes;
    for (size_t offset = 0; offset < code.size(); offset += kInstructionBytes) {
      if (std::ranges::count(kOpcodes, (code[offset + 1] & 0xfU) << 8 | code[offset]) == 0) continue;
      for (const unsigned bit : forms[index].encoding_bits) code[offset + bit / 8] |= 1U << bit % 8;
    }
  }
  return image.bytes();
}

}  // namespace

MatrixModule::MatrixModule(std::vector<MatrixForm> forms, const std::string& architecture,
                           const std::filesystem::path& cubin_path)
    : forms_(std::move(forms)) {
  const std::string ptx_path = cubin_path.string() + ".ptx";
  value_or_throw(write_file(ptx_path, generate_matrix_ptx(forms_, architecture)));
  const ProgramOutput output =
      value_or_throw(run_program({"nvcc", "-cubin", "-arch=" + architecture, ptx_path, "-o", cubin_path}));
  if (output.status != 0) throw std::runtime_error(output.err);
  const std::string compiled = value_or_throw(read_file(cubin_path));
  const Bytes cubin = set_encoding_bits(Bytes(compiled.begin(), compiled.end()), forms_);
  value_or_throw(write_file(cubin_path, as_text(cubin)));

  const Module module = value_or_throw(Module::open_cubin(cubin, DeviceAddress(0x1000'0000)));
  std::vector<KernelImage> kernels;
  kernels.reserve(forms_.size());
  std::vector<Disassembler::Job> jobs;
  for (size_t index = 0; index < forms_.size(); ++index) {
    kernels.push_back(value_or_throw(module.extract_kernel(format_text("form_{}", index))));
    jobs.push_back({kernels.back().code, kernels.back().machine_code});
  }
  value_or_throw(value_or_throw(Disassembler::find()).decode(jobs));
  for (KernelImage& kernel : kernels) {
    codes_.push_back(std::move(kernel.code));
    layouts_.push_back(kernel.layout);
  }
}

std::vector<uint32_t> MatrixModule::emulate_form(size_t index, std::span<const uint32_t> operands,
                                                 unsigned case_count) const {
  constexpr uint64_t kAddresses[] = {0x1'0000'0000, 0x2'0000'0000};  // The parameters.
  const MatrixForm& form = forms_[index];
  std::vector<uint32_t> results(size_t{case_count} * form.get_result_word_count());
  emulator::RegionSource source;
  source.add_region(DeviceAddress(kAddresses[0]), view_bytes(operands));
  source.add_region(DeviceAddress(kAddresses[1]), view_bytes<uint32_t>(results));
  emulator::GlobalMemory memory(source);
  const std::span<const uint8_t> parameters = view_bytes<uint64_t>(kAddresses);
  const emulator::Launch launch = {.grid_size = {case_count, 1, 1},
                                   .block_size = {form.get_thread_count(), 1, 1},
                                   .static_shared_size = layouts_[index].static_shared,
                                   .parameters = Bytes(parameters.begin(), parameters.end())};
  const emulator::GridResult result =
      value_or_throw(emulator::run_grid(emulator::Program(codes_[index]), launch, memory, {.thread_count = 1}));
  const emulator::MemoryImage image = memory.read({DeviceAddress(kAddresses[1]), 4 * results.size()});
  const auto reason = image.reasons.empty() ? UnknownReason::kNone : std::ranges::max(image.reasons);
  if (result.status != emulator::RunStatus::kCompleted || reason != UnknownReason::kNone) {
    throw std::runtime_error(format_text("{} ended with RunStatus {} and UnknownReason {}", form.get_name(),
                                         static_cast<int>(result.status), static_cast<int>(reason)));
  }
  std::memcpy(results.data(), image.bytes.data(), image.bytes.size());
  return results;
}

std::string format_matrix_checksums(const MatrixForm& form, std::span<const uint32_t> results) {
  std::string line = form.get_name();
  const size_t word_count = form.get_result_word_count();
  for (size_t case_index = 0; case_index < kMatrixFixtureCaseCount; ++case_index) {
    uint64_t checksum = 0;
    for (const uint32_t word : results.subspan(case_index * word_count, word_count))
      checksum = (checksum + word) * 0x9e37'79b9'7f4a'7c15;
    line += format_text(" {:08x}", checksum >> 32);
  }
  return line;
}

}  // namespace cudarr::test
