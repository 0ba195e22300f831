// The emulator against the results that an sm_90 GPU gave. tests/gpu/matrix_test.cpp makes the fixture.
#include <gtest/gtest.h>

#include "common/format.h"
#include "tests/emulator/matrix/matrix_module.h"
#include "tests/support/must.h"
#include "tests/support/nvcc.h"
#include "tests/support/paths.h"

namespace cudarr::test {
namespace {

class MatrixHardwareResults : public WithNvcc, public testing::WithParamInterface<unsigned> {};

TEST_P(MatrixHardwareResults, AreReproduced) {
  const unsigned sm = GetParam();
  std::vector<MatrixForm> forms = list_matrix_forms();
  if (sm != 90) std::erase_if(forms, [&](const MatrixForm& form) { return form.first_sm == 0 || form.first_sm > sm; });
  // Blackwell widens single bits with MOVM.U4TO8, whose result is unknown.
  if (sm >= 100) std::erase_if(forms, [](const MatrixForm& form) { return form.a_type == "b1"; });
  const MatrixModule module(forms, format_text("sm_{}{}", sm, sm == 90 ? "a" : ""), directory_.path() / "forms.cubin");
  const std::string fixture = value_or_throw(read_file(get_source_path(kMatrixFixturePath)));
  for (size_t index = 0; index < forms.size(); ++index) {
    const std::vector<uint32_t> operands = generate_matrix_operands(forms[index], kMatrixFixtureCaseCount);
    std::string line;
    EXPECT_NO_THROW(
        line = format_matrix_checksums(forms[index], module.emulate_form(index, operands, kMatrixFixtureCaseCount)));
    EXPECT_TRUE(fixture.contains(line + '\n')) << "the fixture lacks " << line;
  }
}

INSTANTIATE_TEST_SUITE_P(Architectures, MatrixHardwareResults, testing::Values(75, 89, 90, 120),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace cudarr::test
