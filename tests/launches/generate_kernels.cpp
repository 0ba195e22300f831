// Prints the program with the generated kernels FIRST_SEED to FIRST_SEED + COUNT - 1.
#include <cstdio>
#include <string>

#include "tests/gpu/generator.h"

int main(int argc, char** argv) {
  if (argc != 3) {
    fputs("usage: generate_kernels FIRST_SEED COUNT\n", stderr);
    return 2;
  }
  fputs(cudarr::test::generate_program(std::stoul(argv[1]), std::stoul(argv[2])).c_str(), stdout);
}
