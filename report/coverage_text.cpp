#include "report/coverage_text.h"

#include <utility>

#include "common/format.h"
#include "common/plural.h"

namespace cudarr {
namespace {

struct CoverageFormatter {
  std::string operator()(const SharedMemoryCoverage& coverage) const {
    const std::string subject =
        format_text("Shared memory was checked for {}", !coverage.checks_uninitialized ? "races"
                                                        : coverage.checks_races        ? "races and uninitialized reads"
                                                                                       : "uninitialized reads");
    if (coverage.covers_all_blocks) return subject + " in every block.";
    std::string extent = format_text("only in what was recorded: {} of the {} of {}", coverage.checked_block_count,
                                     format_count(coverage.block_count, "block"),
                                     format_count(coverage.checked_launch_count, "launch", "launches"));
    if (coverage.unchecked_launch_count > 0)
      extent += format_text(", and not in the other {}", coverage.unchecked_launch_count);
    if (coverage.checked_block_count == 0) extent = "in no completely recorded block";
    return format_text("{} {}. --launch and --block choose what is recorded.", subject, extent);
  }

  std::string operator()(const PartiallyCheckedBlocks& blocks) const {
    return format_text(
        "In {}, the check is partial: TMA, matrix instructions or a cluster use shared memory, or an address is "
        "unknown.",
        format_count(blocks.block_count, "block"));
  }

  std::string operator()(const AssumedOrderedBlocks& blocks) const {
    return format_text(
        "In {}, accesses after a wait on a flag, an atomic or a partial barrier were taken to be ordered.",
        format_count(blocks.block_count, "block"));
  }

  std::string operator()(const StreamCoverage& coverage) const {
    return format_text("The recorded steps were checked for races between the {} streams.", coverage.stream_count);
  }

  std::string operator()(const UncomparedLaunches& launches) const {
    return format_text(
        "Launches {0} and {1} are not ordered and got the same buffer, but only one was recorded. To check them for a "
        "race, add --launch {0},{1} --block 0.",
        launches.first.value, launches.second.value);
  }

  std::string operator()(StreamCheckLimit limit) const {
    switch (limit) {
      case StreamCheckLimit::kGraphKernels:
        return "The kernels of a graph were not checked for races with other launches.";
      case StreamCheckLimit::kSynchronizingKernels:
        return "Kernels that may wait through atomics or volatile loads were not compared.";
      case StreamCheckLimit::kTooManySteps:
        return "Not all streams were compared: the trace has too many steps.";
      case StreamCheckLimit::kIncompleteHostLog:
        return "Streams were not checked for races, because the log lacks some host calls.";
    }
    std::unreachable();
  }
};

}  // namespace

std::string format_coverage(const CoverageNote& note) { return std::visit(CoverageFormatter{}, note); }

}  // namespace cudarr
