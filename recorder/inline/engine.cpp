#include "recorder/inline/engine.h"

#include <bit>

#include "common/plural.h"
#include "common/text.h"
#include "recorder/inline/log/recovery.h"
#include "recorder/protocol/protocol.h"

namespace cudarr {
namespace {

using protocol::kCodeBlockSize;

constexpr uint32_t kMinPageSize = 4 * kSlack;

}  // namespace

InlineEngine::Context& InlineEngine::get_context(const LoadedKernel& kernel) {
  const std::scoped_lock lock(mutex_);
  Context*& context = by_handle_[kernel.function.context];
  if (context == nullptr) context = &contexts_.emplace_back();
  return *context;
}

void InlineEngine::remove_context(uint64_t context) {
  const std::scoped_lock lock(mutex_);
  by_handle_.erase(context);
  probes_.remove_context(context);
}

CodeAllocator InlineEngine::make_code_allocator(Context& context, AgentControl& agent) {
  return [&](uint64_t size) -> Result<DeviceAddress> {
    if (context.code_end - context.code_next < size) {
      const uint64_t block = (size + kCodeBlockSize - 1) / kCodeBlockSize * kCodeBlockSize;
      CUDARR_TRY(memory, agent.allocate(block));
      context.code_next = memory.address;
      context.code_end = memory.address + block;
    }
    return std::exchange(context.code_next, context.code_next + size);
  };
}

Result<> InlineEngine::allocate_logs(Context& context, uint32_t device, AgentControl& agent) {
  if (context.pool) return {};
  CUDARR_TRY(sms, count_sms(api_, device));
  const uint32_t rings = sms * sm90::kWarpSlotCount;
  LogMemory memory{.page_size = std::max(std::bit_ceil(options_.history * kRowBytes), kMinPageSize)};
  // A cursor points past its page temporarily, so the control words come last.
  const uint64_t ring_bytes = uint64_t{rings} * memory.page_size;
  const auto on_gpu = agent.allocate(ring_bytes + sizeof(DeviceControl));
  if (!on_gpu)
    return fail("the GPU has no free memory for {} of history ({}); try a smaller --history", format_size(ring_bytes),
                on_gpu.error().message);
  memory.rings = on_gpu->address;
  memory.control = memory.rings + ring_bytes;
  CUDARR_CHECK(agent.upload({memory.control, Bytes(sizeof(DeviceControl))}));
  const uint64_t pool_bytes = Pool::get_required_size(streamed_.count_required_pages(rings), memory.page_size);
  CUDARR_TRY(shared, agent.share(pool_bytes));
  memory.pool = shared.address;
  if (memory.pool.value >> 32 == memory.rings.value >> 32)
    return fail("the recorder's page pool and rings are in the same 4 GiB window");

  const std::scoped_lock lock(mutex_);
  context.memory = memory;
  context.rings = rings;
  context.pool.emplace(memory, shared.bytes.first(pool_bytes));
  return {};
}

Result<> InlineEngine::instrument_kernel(LoadedKernel& kernel, AgentControl& agent) {
  if (copy_count_ == PoolControl::kMaxCopies) return fail("{} kernels are traced already", copy_count_);
  CUDARR_CHECK(kernels_.decode(kernel));
  Context& context = get_context(kernel);
  CUDARR_CHECK(allocate_logs(context, kernel.function.device, agent));
  CUDARR_TRY(tables, probes_.get_tables_address(kernel, agent));
  const bool probed = tables.value != 0;
  const CopyOptions options{.memory = context.memory,
                            .number = copy_count_,
                            .first_id = next_id_,
                            .streamed_blocks = &streamed_.candidates(),
                            .trace_all = options_.traces_all(),
                            .tables = tables,
                            .checks = probed ? options_.checks : Checks(),
                            .watching = probed && options_.watch};
  CUDARR_TRY(rewritten, rewrite(*kernel.image, options, make_code_allocator(context, agent)));
  ++copy_count_;
  next_id_ += rewritten.copy.plan.segments.size();
  CUDARR_CHECK(agent.upload({rewritten.copy.address, std::move(rewritten.code)}));
  CUDARR_CHECK(agent.patch(make_jump_patch(kernel.entry(), rewritten.copy.entry)));
  if (probed) probes_.add_probed_kernel(kernel, rewritten.copy.plan.probe_sites);

  const std::scoped_lock lock(mutex_);
  installed_.emplace(&kernel, InstalledKernel{&kernel, &context, std::move(rewritten.copy)});
  return {};
}

Result<> InlineEngine::install_exit_guards(const LoadedKernel& kernel, AgentControl& agent) {
  if (!kernel.image || !get_target(kernel.code().architecture).has_encoder) return fail("it is not sm_90 code");
  CUDARR_TRY(guards, guard_exits(*kernel.image, make_code_allocator(get_context(kernel), agent)));
  CUDARR_CHECK(agent.upload({guards.address, std::move(guards.code)}));
  for (const CodePatch& patch : guards.patches) CUDARR_CHECK(agent.patch(patch));
  const std::scoped_lock lock(mutex_);
  guards_.emplace(&kernel, std::move(guards));
  return {};
}

bool InlineEngine::enable_streaming(const LoadedKernel& kernel, const std::vector<Launch>& launches,
                                    LaunchReply& reply) {
  const std::scoped_lock lock(mutex_);
  const InstalledKernel& installed = installed_.at(&kernel);
  Pool& pool = *installed.context->pool;
  if (options_.watch) {
    if (launches.front().id > options_.watch->last_launch.value_or(launches.front().id) || !probes_.is_watching(kernel))
      return false;
    watched_.register_launches(kernel, installed.copy, pool, launches);
  } else if (!streamed_.register_launches(kernel, installed.copy, pool, launches)) {
    return false;
  }
  const DeviceAddress word = installed.context->memory.get_streamed_launch_address(installed.copy.number);
  reply.before.push_back({word, static_cast<uint32_t>(launches.front().id.value)});
  reply.after.push_back({word, 0});
  return true;
}

Result<bool> InlineEngine::drain(bool stopped) {
  const std::scoped_lock lock(mutex_);
  bool any = false;
  for (Context& context : contexts_) {
    if (!context.pool) continue;
    CUDARR_TRY(read, context.pool->drain(options_.watch ? watched_.make_reader() : streamed_.make_reader(), stopped));
    any |= read;
  }
  if (any && !stopped) streamed_.enforce_limit();
  return any;
}

Result<> InlineEngine::recover(StoppedBlock& block) {
  const std::scoped_lock lock(mutex_);
  if (const auto guards = guards_.find(block.kernel); guards != guards_.end())
    for (BlockWarp& warp : block.warps)
      for (const unsigned lane : warp.live->state.valid & ~warp.live->state.in_driver)
        warp.live->stopped.next[lane] =
            block.kernel->code().find(guards->second.get_original_pc(warp.live->state.pc[lane]));
  const auto found = installed_.find(block.kernel);
  if (found == installed_.end()) return {};
  Context& context = *found->second.context;
  CUDARR_CHECK(
      recover_block({api_, found->second.copy, context.memory, context.rings, *context.pool, streamed_}, block));
  for (const BlockWarp& warp : block.warps)
    if (warp.history.get_step_count() > 0) watched_.remove_snapshots(warp.history.warp);
  return {};
}

std::optional<std::pair<LoadedKernel*, InstructionIndex>> InlineEngine::find_instruction(DeviceAddress pc) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [kernel, installed] : installed_)
    if (const auto index = cudarr::find_original_instruction(installed.copy, pc))
      return std::pair(installed.kernel, *index);
  return std::nullopt;
}

void InlineEngine::add_suppressed_nan_loss() {
  for (const auto& [kernel, installed] : installed_)
    if (installed.context->pool->get_nan_passing_copy() == installed.copy.number + 1)
      output_.add_loss(
          LossKind::kNanChecksSuppressed, 1,
          format_text("NaNs were computed and stored, first by {:.80}. That was not reported, because each "
                      "such launch had loaded a NaN. Where the first one was made is unknown.",
                      get_function_name(kernel->function.symbol)));
}

Result<> InlineEngine::finish(bool clean) {
  const std::scoped_lock lock(mutex_);
  uint64_t refusals = 0;
  for (const Context& context : contexts_) refusals += context.pool ? context.pool->get_refusal_count() : 0;
  if (!options_.selection.empty())
    output_.add_loss(
        LossKind::kStepsNotKept, refusals,
        format_text("More selected warps ran at once than the recorder had log pages for, so {} lost steps. "
                    "Select fewer.",
                    format_count(refusals, "warp")));
  probes_.add_losses(output_);
  add_suppressed_nan_loss();
  CUDARR_CHECK(watched_.write(output_));
  return streamed_.finish(clean);
}

}  // namespace cudarr
