#include "analysis/host/data_loss.h"

#include <algorithm>
#include <set>

#include "analysis/host/reruns.h"
#include "common/format.h"
#include "common/plural.h"
#include "replayer/source_location.h"

namespace cudarr {
namespace {

class DataLossFinder {
 public:
  explicit DataLossFinder(const Trace& trace) : trace_(trace), losses_(trace.losses().begin(), trace.losses().end()) {}

  Result<std::vector<Loss>> find(LossSeverity minimum_severity) && {
    add_loss(LossKind::kCutShort, trace_.is_truncated() ? 1 : 0,
             "The file was cut short: what the recorder had not written by then is missing.");
    for (const Kernel& kernel : trace_.kernels())
      if (!kernel.untraced.empty())
        losses_.push_back({kernel.run, LossKind::kUntracedKernel, 1,
                           format_text("{} ran untraced: {}", get_short_name(kernel.symbol), kernel.untraced)});
    CUDARR_CHECK(add_warp_losses());
    if (minimum_severity == LossSeverity::kInfo) {
      CUDARR_CHECK(add_code_losses());
      CUDARR_CHECK(add_host_losses());
    }
    std::erase_if(losses_, [&](const Loss& loss) { return loss.severity() < minimum_severity; });
    std::ranges::stable_sort(losses_, std::greater(), &Loss::severity);
    return std::move(losses_);
  }

 private:
  void add_loss(LossKind kind, uint64_t count, std::string detail) {
    if (count > 0) losses_.push_back({RunId(0), kind, count, std::move(detail)});
  }

  Result<> add_warp_losses() {
    uint64_t wrapped_count = 0, empty = 0, mismatched_count = 0;
    for (size_t id = 0; id < trace_.warps().size(); ++id) {
      if (trace_.step_count(WarpId(id)) == 0)
        ++empty;
      else if (!trace_.warp(WarpId(id)).from_entry)
        ++wrapped_count;
    }
    CUDARR_TRY(stops, trace_.get_stops());
    for (const Stop& stop : stops)
      for (const StoppedWarp& warp : stop.warps) mismatched_count += warp.mismatched.empty() ? 0 : 1;
    add_loss(LossKind::kHistoryWrapped, wrapped_count,
             format_text("{} retained only the latest steps.", format_count(wrapped_count, "warp")));
    add_loss(LossKind::kNoHistory, empty,
             format_text("{} retained no steps, only the state at the stop.", format_count(empty, "warp")));
    add_loss(
        LossKind::kRegistersMismatched, mismatched_count,
        format_text("In {} the steps do not lead to the registers that the GPU held, so that history may be wrong. "
                    "That is a fault in cudarr.",
                    format_count(mismatched_count, "warp")));
    return {};
  }

  Result<> add_code_losses() {
    uint64_t without_lines_count = 0, undecoded_count = 0;
    std::set<std::string_view> files;
    for (size_t id = 0; id < trace_.code_count(); ++id) {
      CUDARR_TRY(code, trace_.get_code(CodeId(id)));
      without_lines_count += code->locations.empty() ? 1 : 0;
      undecoded_count += std::ranges::count(code->instructions, false, &Instruction::decoded);
      for (const SourceLocation& location : code->locations) files.insert(code->files[location.file].path);
    }
    add_loss(LossKind::kNoLineInformation, without_lines_count,
             format_text("The code of {} has no source lines: compile it with -lineinfo.",
                         format_count(without_lines_count, "kernel")));
    add_loss(LossKind::kUndecodedInstructions, undecoded_count,
             format_text("The operands of {} are unknown.", format_count(undecoded_count, "instruction")));
    CUDARR_TRY(sources, trace_.get_sources());
    for (const SourceFile& source : sources) {
      files.erase(source.path);
      if (source.edited)
        add_loss(LossKind::kSourceEdited, 1,
                 format_text("{} had changed since it was compiled, so its lines may not match.", source.path));
    }
    for (const std::string_view file : files)
      if (!is_library_file(file))
        add_loss(LossKind::kSourceMissing, 1, format_text("The text of {} is not in the trace.", file));
    return {};
  }

  Result<> add_host_losses() {
    CUDARR_TRY(stacks, trace_.get_stacks());
    const bool has_lines = std::ranges::any_of(stacks, [](const HostStack& stack) {
      const HostFrame* frame = find_user_frame(stack);
      return frame != nullptr && frame->line != 0;
    });
    add_loss(LossKind::kNoHostLines, has_lines ? 0 : stacks.size(),
             "Host calls have no source lines: compile with -g.");
    return {};
  }

  const Trace& trace_;
  std::vector<Loss> losses_;
};

}  // namespace

std::string_view to_string(LossSeverity severity) { return severity == LossSeverity::kWarning ? "warning" : "info"; }

Result<std::vector<Loss>> find_data_losses(const Trace& trace) {
  return DataLossFinder(trace).find(LossSeverity::kInfo);
}

Result<std::vector<Loss>> find_warnings(const Trace& trace) {
  CUDARR_TRY(warnings, DataLossFinder(trace).find(LossSeverity::kWarning));
  std::erase_if(warnings, [&](const Loss& loss) { return is_rerun(trace, loss.run); });
  return std::move(warnings);
}

}  // namespace cudarr
