#include "recorder/dispatcher.h"

#include <algorithm>

#include "common/plural.h"
#include "common/text.h"
#include "recorder/state/device_runtime.h"
#include "sass/target/target.h"

namespace cudarr {
namespace {

constexpr size_t kMaxListedKernels = 12, kMaxNameLength = 80;

std::optional<RequiredDimensions> get_required_dimensions(const LoadedKernel& kernel) {
  if (!kernel.image || kernel.image->required_block.volume() == 0) return std::nullopt;
  return RequiredDimensions{kernel.function.id, kernel.image->required_block, kernel.image->grid_scale};
}

}  // namespace

Dispatcher::EngineChoice Dispatcher::prepare_kernel(LoadedKernel& kernel, const Launch& first, AgentControl& agent) {
  const Selection& selection = dependencies_.options.selection;
  const std::optional<Engine> engine = dependencies_.options.engine;
  const bool is_selected = selection.has_kernel(kernel.function.symbol) && selection.has_launch_at_or_after(first.id);
  const bool may_patch = engine != Engine::kStep && kernel.image && get_target(kernel.code().architecture).has_encoder;
  const bool is_image_complete = kernel.image && kernel.image->omitted_instruction_count == 0;
  EngineChoice choice = EngineChoice::kNone;
  if ((is_selected || dependencies_.options.traces_all()) && is_image_complete && engine != Engine::kStep) {
    const auto traced = may_patch
                            ? dependencies_.inline_engine.instrument_kernel(kernel, agent)
                            : fail("the inline engine needs an sm_90 GPU, and this is {}", kernel.code().architecture);
    if (traced) choice = EngineChoice::kInline;
    if (!traced && !stopping_) kernel.untraced = traced.error().message;
  }
  const bool may_step = is_selected && !selection.empty() && engine != Engine::kInline && is_image_complete &&
                        dependencies_.kernels.disassembler();
  if (choice == EngineChoice::kNone && may_step) {
    kernel.untraced.clear();
    choice = EngineChoice::kStep;
  } else if (is_selected && engine == Engine::kStep && is_image_complete) {
    kernel.untraced = selection.empty() ? "the step engine steps only the warps that are selected"
                                        : dependencies_.kernels.disassembler().error().message;
  }

  const bool all_traced = choice == EngineChoice::kInline && dependencies_.options.traces_all();
  const bool guarded = all_traced || (may_patch && choice != EngineChoice::kStep &&
                                      dependencies_.inline_engine.install_exit_guards(kernel, agent));
  unguarded_kernel_count_ += guarded || stopping_ ? 0 : 1;
  return choice;
}

void Dispatcher::add_variables(const LoadedKernel& kernel, LaunchReply& reply) {
  const auto module = dependencies_.debugger.get_module(kernel.function.module);
  if (!module) return;
  for (const Variable& variable : (*module)->list_variables())
    if (variables_.emplace(kernel.function.module, variable.address).second)
      reply.variables.push_back({variable.address, variable.size, MemoryKind::kVariable, demangle(variable.symbol)});
}

Result<> Dispatcher::dispatch(const LaunchRequest& request, AgentControl& agent,
                              const std::function<void(LaunchId)>& pin_launch, LaunchReply& reply) {
  const Selection& selection = dependencies_.options.selection;
  for (const uint64_t context : request.ended_contexts) dependencies_.inline_engine.remove_context(context);
  std::map<KernelId, std::vector<Launch>> by_kernel;
  for (const Launch& launch : request.launches) by_kernel[launch.kernel].push_back(launch);

  for (const LoadedFunction& function : request.new_functions) {
    const bool named = !selection.kernels.empty() && selection.has_kernel(function.symbol);
    LoadedKernel& kernel =
        dependencies_.kernels.add(function, named ? ReachLimits{.max_instructions = UINT64_MAX} : ReachLimits());
    const std::vector<Launch>& launches = by_kernel[function.id];
    first_launches_.push_back(launches.empty() ? Launch{.kernel = function.id} : launches.front());
    if (const auto required = get_required_dimensions(kernel)) {
      required->apply_to(first_launches_.back());
      reply.dimensions.push_back(*required);
    }
    engine_choices_.push_back(prepare_kernel(kernel, first_launches_.back(), agent));
    if (kernel.image && can_launch_kernels(*kernel.image)) launching_kernels_.push_back(function.id);
    add_variables(kernel, reply);
    CUDARR_CHECK(dependencies_.output.add_kernel(kernel));
  }

  if (!stopping_) CUDARR_CHECK(dependencies_.inline_engine.probes().prepare(request, reply.variables, agent));

  for (auto& [id, launches] : by_kernel) {
    if (launches.empty()) continue;
    LoadedKernel& kernel = dependencies_.kernels[id];
    if (const auto required = get_required_dimensions(kernel))
      for (Launch& launch : launches) required->apply_to(launch);
    const EngineChoice choice = engine_choices_[id.value];
    const bool is_first = launches.front().id == first_launches_[id.value].id;
    bool is_recorded = false;
    const bool may_record =
        selection.empty() ? is_first || dependencies_.options.watch : selection.has_kernel(kernel.function.symbol);
    if (choice == EngineChoice::kInline && may_record) {
      is_recorded = dependencies_.inline_engine.enable_streaming(kernel, launches, reply);
    } else if (choice == EngineChoice::kStep) {
      CUDARR_TRY(expected, dependencies_.step_engine.register_launches(kernel, launches, !is_first, agent));
      is_recorded = expected;
    }
    for (const Launch& launch : launches)
      if (is_recorded) pin_launch(launch.id);
    if (dependencies_.options.has_probes()) continue;
    if (choice == EngineChoice::kNone || selection.empty() || !selection.has_launch_at_or_after(launches.back().id))
      reply.finalized_kernels.push_back(id);
  }
  return {};
}

LaunchReply Dispatcher::handle_request(const LaunchRequest& request, AgentControl& agent,
                                       const std::function<void(LaunchId)>& pin_launch) {
  LaunchReply reply;
  if (error()) return reply;
  if (const auto done = dispatch(request, agent, pin_launch, reply);
      !done && !stopping_ && !dependencies_.has_sticky_error()) {
    const std::scoped_lock lock(error_mutex_);
    error_ = done.error();
    dependencies_.debugger.wake();
  }
  return reply;
}

std::optional<Error> Dispatcher::error() {
  const std::scoped_lock lock(error_mutex_);
  return error_;
}

void Dispatcher::add_losses() {
  Output& output = dependencies_.output;
  output.add_loss(
      LossKind::kUnguardedKernels, unguarded_kernel_count_,
      format_text("{} ran unchanged. Under any debugger, such code can lose the fault of a store that comes "
                  "just before a thread's exit.",
                  format_count(unguarded_kernel_count_, "kernel")));
  if (const size_t count = launching_kernels_.size(); count > 0)
    output.add_loss(LossKind::kDeviceLaunches, count,
                    format_text("{:.{}}{} can launch kernels from the GPU. Those run untraced and unchecked, have no "
                                "launch number, and can fault without the debugger or the program being notified.",
                                get_function_name(dependencies_.kernels[launching_kernels_.front()].function.symbol),
                                kMaxNameLength, count > 1 ? " and " + format_count(count - 1, "other kernel") : ""));
  if (const auto& disassembler = dependencies_.kernels.disassembler(); !disassembler && !engine_choices_.empty())
    output.add_loss(LossKind::kNoDisassembler, 1,
                    "There is no history, because cudarr " + disassembler.error().message);

  const Selection& selection = dependencies_.options.selection;
  if (selection.empty() ||
      dependencies_.inline_engine.get_recorded_warp_count() + dependencies_.step_engine.get_recorded_warp_count() > 0)
    return;
  std::string launch_list;
  for (const Launch& launch : std::span(first_launches_).first(std::min(first_launches_.size(), kMaxListedKernels)))
    launch_list += format_text("{}{:.{}} (from launch {}, {} of {})", launch_list.empty() ? "" : ", ",
                               get_function_name(dependencies_.kernels[launch.kernel].function.symbol), kMaxNameLength,
                               launch.id.value, format_count(launch.grid.volume(), "block"),
                               format_count(count_block_warps(launch.block), "warp"));
  if (first_launches_.size() > kMaxListedKernels)
    launch_list += format_text(" and {} more", first_launches_.size() - kMaxListedKernels);
  output.add_loss(LossKind::kSelectionUnmatched, 1,
                  format_text("No warp was recorded for {}. What ran: {}.", selection.options,
                              launch_list.empty() ? "no kernel" : launch_list));
}

}  // namespace cudarr
