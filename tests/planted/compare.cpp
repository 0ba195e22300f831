// Compares the dumps of collect.sh with its recordings, and prints the differences and the totals. Exits with 1 if a
// confirmed or observed value differs.
// usage: planted_compare DIRECTORY whole|memory_removed|input_changed [KERNEL_NAME...]
#include <algorithm>
#include <cstdio>
#include <exception>

#include "common/format.h"
#include "postmortem/listing_cache.h"
#include "tests/planted/comparison.h"

namespace cudarr::test::planted {
namespace {

std::string format_counts(std::string_view name, const ValueCounts& counts) {
  return format_text("{}: {}, of which {} differ, {} are on a different path, {} are excluded and {} are unchecked\n",
                     name, counts.total, counts.different, counts.on_different_path, counts.excluded, counts.unchecked);
}

int print_comparison(const Comparison& comparison) {
  const auto& [unknown, recomputed, confirmed, observed] = comparison.values;
  for (const std::string& difference : comparison.differences) std::puts(difference.c_str());
  const std::string totals =
      format_text("dumps: {}, of which {} have the correct threads and {} a wrong one\n", comparison.dump_count,
                  comparison.correct_fault_count, comparison.wrong_fault_count) +
      format_text(
          "lanes: {} from the entry and {} with a suffix; {} paths differ, {} end at a BRA.DIV, and {} stops match no "
          "visit\n",
          comparison.whole_history_count, comparison.suffix_count, comparison.different_path_count,
          comparison.convergence_count, comparison.unmatched_stop_count) +
      format_counts("observed", observed) + format_counts("confirmed", confirmed) +
      format_counts("recomputed", recomputed) + format_counts("inferred registers", comparison.inferred_registers) +
      format_text("unknown: {}", unknown.total);
  std::puts(totals.c_str());
  return comparison.dump_count > 0 && observed.is_correct() && confirmed.is_correct() ? 0 : 1;
}

}  // namespace
}  // namespace cudarr::test::planted

int main(int argc, char** argv) try {
  using namespace cudarr::test::planted;
  constexpr std::array<std::string_view, 3> kVariantNames = {"whole", "memory_removed", "input_changed"};
  const auto* variant = argc < 3 ? kVariantNames.end() : std::ranges::find(kVariantNames, argv[2]);
  if (variant == kVariantNames.end()) {
    std::fputs("usage: planted_compare DIRECTORY whole|memory_removed|input_changed [KERNEL_NAME...]\n", stderr);
    return 2;
  }
  return print_comparison(compare_dumps(argv[1], static_cast<DumpVariant>(variant - kVariantNames.begin()),
                                        cudarr::get_cache_directory("listings"), {argv + 3, argv + argc}));
} catch (const std::exception& error) {
  std::fprintf(stderr, "planted_compare: %s\n", error.what());
  return 2;
}
