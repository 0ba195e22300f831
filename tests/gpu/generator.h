// Writes random kernels that have no races, so that every run must give the same bits.
#pragma once

#include <span>
#include <string>

namespace cudarr::test {

// A program for tests/programs/feature.h. It has a case `kernel_SEED` for each of `count` seeds.
std::string generate_program(unsigned first_seed, unsigned count);

// A kernel `kernel_SEED` for each of `seeds`, with a planted fault: see tests/planted/layout.h. Only the results
// of atomics on `tickets` depend on the order between warps, and no branch or address depends on them.
std::string generate_faulting_kernels(std::span<const unsigned> seeds);

}  // namespace cudarr::test
