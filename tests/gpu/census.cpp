// Rewrites the sm_90 kernels of the cubins that it is given, reads each copy back, and counts refusals by reason.
// tests/gpu/census.sh gives it the toolkit's libraries. Needs nvdisasm, but no GPU.
#include <iostream>
#include <map>

#include "tests/recorder/read_back.h"

namespace cudarr {
namespace {

// Without the instruction that it quotes.
std::string get_refusal_kind(std::string reason) {
  const size_t open = reason.find('`'), close = reason.rfind('`');
  return open < close ? reason.replace(open + 1, close - open - 1, "...") : reason;
}

Result<> run_census(size_t max_kernels_per_cubin, std::span<char*> cubins) {
  CUDARR_TRY(disassembler, Disassembler::find());
  size_t total = 0, refused = 0;
  std::map<std::string, std::vector<std::string>> reasons;
  for (const char* cubin : cubins) {
    CUDARR_TRY(kernels, test::load_decoded_kernels(disassembler, cubin, max_kernels_per_cubin));
    const auto refusals = test::rewrite_and_read_back(disassembler, kernels);
    if (!refusals) return fail("{}: {}", cubin, refusals.error().message);
    total += kernels.size();
    refused += refusals->size();
    for (const std::string& reason : *refusals) reasons[get_refusal_kind(reason)].push_back(reason);
  }
  if (total == 0) return fail("there is no kernel in what was given");
  std::cout << format_text("{} of {} kernels accepted and read back ({:.2f}%)\n", total - refused, total,
                           100.0 * static_cast<double>(total - refused) / static_cast<double>(total));
  for (const auto& [kind, examples] : reasons)
    std::cout << format_text("{:6}  {}\n", examples.size(), examples.front());
  return {};
}

}  // namespace
}  // namespace cudarr

int main(int argc, char** argv) {
  if (argc < 3) {
    std::cerr << "usage: census KERNELS_FROM_EACH CUBIN...\n";
    return 2;
  }
  const auto done = cudarr::run_census(std::stoul(argv[1]), std::span(argv + 2, argc - 2));
  if (!done) std::cerr << "census: " << done.error().message << '\n';
  return done ? 0 : 1;
}
