// Prints CUDA kernels with a planted fault.
// usage: planted_generate SEED...
#include <cstdio>
#include <string>
#include <vector>

#include "tests/gpu/generator.h"

int main(int argc, char** argv) {
  std::vector<unsigned> seeds;
  for (int i = 1; i < argc; ++i) seeds.push_back(std::stoul(argv[i]));
  std::fputs(cudarr::test::generate_faulting_kernels(seeds).c_str(), stdout);
}
