// One PTX kernel for each form of matrix instruction, and seeded operands for it. A block of the kernel executes one
// case: it loads raw registers and shared memory, executes the instruction, and stores the raw result registers.
// Neither the kernels nor the operands depend on how elements are distributed over lanes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace cudarr::test {

struct MatrixForm {
  enum class Kind { Mma, Wgmma, Load, Store, Transpose };

  Kind kind = Kind::Mma;
  std::string instruction;  // The PTX mnemonic.
  std::string a_type, b_type, accumulator_type;
  unsigned a_words = 0;  // Registers of a thread. An operand in shared memory has none.
  unsigned b_words = 0;
  unsigned accumulator_words = 0;
  int sparsity_selector = -1;  // Negative for a dense A.
  std::string immediates;      // What follows the scale-d operand of wgmma.
  unsigned column_count = 8;
  unsigned first_sm = 0;            // From this architecture on, the results are those of sm_90. 0 if only it has them.
  bool has_exact_operands = false;  // No product or sum is rounded, so the order of the additions does not matter.
  std::vector<unsigned> encoding_bits;  // To set in the compiled instruction, for what PTX cannot express.

  unsigned get_thread_count() const { return kind == Kind::Wgmma ? 128 : 32; }
  unsigned get_result_word_count() const { return get_thread_count() * accumulator_words; }
  unsigned count_results() const;  // The elements that a case computes.
  std::string get_name() const;
};

// Every form that sm_90a has, and those of other generations for which its compiler has a replacement.
std::vector<MatrixForm> list_matrix_forms();

// A module with the kernel `form_N(const uint32_t* operands, uint32_t* results)` for each index N of `forms`.
std::string generate_matrix_ptx(const std::vector<MatrixForm>& forms, const std::string& architecture);

// The `operands` of the cases 0 to `case_count` - 1. They depend only on the form's name and the case's index.
std::vector<uint32_t> generate_matrix_operands(const MatrixForm& form, unsigned case_count);

}  // namespace cudarr::test
