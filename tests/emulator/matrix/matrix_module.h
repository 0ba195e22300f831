// The kernels of matrix_forms.h, compiled, and run on the emulator.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "sass/code.h"
#include "tests/emulator/matrix/matrix_forms.h"

namespace cudarr::test {

// The fixture has a checksum of the GPU's results for each of this many cases of each form.
inline constexpr unsigned kMatrixFixtureCaseCount = 12;
inline constexpr const char* kMatrixFixturePath = "tests/emulator/matrix/sm90_checksums.txt";

// Its functions throw on failure.
class MatrixModule {
 public:
  // Runs nvcc, and leaves the cubin at `cubin_path`. Kernel N is that of `forms[N]`.
  MatrixModule(std::vector<MatrixForm> forms, const std::string& architecture, const std::filesystem::path& cubin_path);

  // Returns the results of the cases that `operands` holds. An unknown result is a failure.
  std::vector<uint32_t> emulate_form(size_t index, std::span<const uint32_t> operands, unsigned case_count) const;

 private:
  std::vector<MatrixForm> forms_;
  std::vector<Code> codes_;
  std::vector<KernelLayout> layouts_;
};

// Returns the fixture's line for `form`, without its newline.
std::string format_matrix_checksums(const MatrixForm& form, std::span<const uint32_t> results);

}  // namespace cudarr::test
