// Each form of matrix instruction, on the GPU and on the emulator. To make the fixture of the GPU's results again:
//   CUDARR_WRITE_FIXTURES=1 ./dev test-gpu --gtest_filter='MatrixInstructions.*'
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "tests/emulator/matrix/matrix_module.h"
#include "tests/gpu/harness.h"
#include "tests/support/must.h"

namespace cudarr::test {
namespace {

const Program kMatrixRunner = Program::from_file("programs/matrix_runner");

unsigned count_matrix_cases(const MatrixForm& form) {
  constexpr unsigned kMinResultCount = 100'000;
  return std::max(kMinResultCount / form.count_results() + 1, kMatrixFixtureCaseCount);
}

class MatrixInstructions : public OnGpu {};

TEST_F(MatrixInstructions, AgreeBitForBit) {
  const std::vector<MatrixForm> forms = list_matrix_forms();
  const TemporaryDirectory directory = value_or_throw(TemporaryDirectory::create());
  const std::filesystem::path cubin_path = directory.path() / "forms.cubin";
  const MatrixModule module(forms, "sm_90a", cubin_path);

  std::vector<std::vector<uint32_t>> operands;
  std::string input;
  for (const MatrixForm& form : forms) {
    const unsigned case_count = count_matrix_cases(form);
    const std::vector<uint32_t>& words = operands.emplace_back(generate_matrix_operands(form, case_count));
    const uint32_t header[] = {case_count, form.get_thread_count(), static_cast<uint32_t>(words.size()),
                               case_count * form.get_result_word_count()};
    input.append(reinterpret_cast<const char*>(header), sizeof header);
    input.append(reinterpret_cast<const char*>(words.data()), 4 * words.size());
  }
  const ProgramOutput output = value_or_throw(run_program({kMatrixRunner.binary(), cubin_path}, input));
  ASSERT_EQ(output.status, 0) << output.err;

  std::string_view remaining_output = output.out;
  std::string fixture;
  for (size_t index = 0; index < forms.size(); ++index) {
    const MatrixForm& form = forms[index];
    const unsigned case_count = count_matrix_cases(form), word_count = form.get_result_word_count();
    std::vector<uint32_t> expected(size_t{case_count} * word_count), actual;
    ASSERT_GE(remaining_output.size(), 4 * expected.size());
    std::memcpy(expected.data(), remaining_output.data(), 4 * expected.size());
    remaining_output.remove_prefix(4 * expected.size());
    fixture += format_matrix_checksums(form, expected) + '\n';

    EXPECT_NO_THROW(actual = module.emulate_form(index, operands[index], case_count));
    const size_t word = std::ranges::mismatch(actual, expected).in1 - actual.begin();
    if (word == actual.size()) continue;
    ADD_FAILURE() << format_text("{}, case {}, word {}: the GPU has {:#x} and the emulator {:#x}", form.get_name(),
                                 word / word_count, word % word_count, expected[word], actual[word]);
  }
  if (std::getenv("CUDARR_WRITE_FIXTURES") != nullptr)
    value_or_throw(write_file(get_repository_path(kMatrixFixturePath), fixture));
}

}  // namespace
}  // namespace cudarr::test
