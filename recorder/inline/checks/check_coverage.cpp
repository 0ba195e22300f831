#include "recorder/inline/checks/check_coverage.h"

#include "common/plural.h"
#include "common/strings.h"
#include "common/text.h"
#include "recorder/state/device_runtime.h"

namespace cudarr {
namespace {

// The compiler keeps strings and tables in variables with reserved names, and empty objects have one byte.
bool is_program_variable(const Allocation& variable) {
  return variable.size > 1 && !variable.name.starts_with('$') && !variable.name.starts_with("__");
}

// The launches of the kernels that have one kind of gap.
class AffectedLaunches {
 public:
  void add(const std::string& symbol, uint64_t launch_count) {
    if (launch_count == 0) return;
    if (kernel_count_++ == 0) first_symbol_ = symbol;
    launch_count_ += launch_count;
  }

  void add_loss(LossKind kind, std::string_view gap, std::vector<Loss>& losses) const {
    if (launch_count_ == 0) return;
    const std::string others = kernel_count_ > 1 ? " and " + format_count(kernel_count_ - 1, "other kernel") : "";
    losses.push_back({{},
                      kind,
                      launch_count_,
                      format_text("In {} ({:.80}{}), {}.", format_count(launch_count_, "launch", "launches"),
                                  get_function_name(first_symbol_), others, gap)});
  }

 private:
  std::string first_symbol_;
  uint64_t kernel_count_ = 0, launch_count_ = 0;
};

}  // namespace

void CheckCoverage::add_probed_kernel(KernelId id, const std::string& symbol, const KernelImage& kernel,
                                      const ProbeSites& sites) {
  kernels_[id] = {symbol, find_unchecked_accesses(kernel.code, sites, checks_),
                  checks_.needs_address_lookup() && can_allocate_heap_memory(kernel)};
}

void CheckCoverage::count_launch(const Launch& launch, bool disarmed) {
  forgotten_allocation_count_ += std::exchange(forgotten_allocations_, {}).size();
  const auto kernel = kernels_.find(launch.kernel);
  if (kernel == kernels_.end()) {
    ++unprobed_launch_count_;
    return;
  }
  ++kernel->second.launch_count;
  disarmed_launch_count_ += disarmed ? 1 : 0;
  checked_launch_count_ += !disarmed || checks_.nan ? 1 : 0;
}

void CheckCoverage::count_event(const HostEvent& event) {
  if (const auto* allocation = std::get_if<Allocation>(&event.payload)) count_allocation(*allocation);
  if (const auto* freed = std::get_if<Free>(&event.payload); freed != nullptr && !freed->nested)
    for (auto* allocations : {&mapped_allocations_, &live_allocations_, &forgotten_allocations_})
      allocations->erase(freed->address);
}

void CheckCoverage::count_allocation(const Allocation& allocation) {
  if (allocation.parent) {
    unchecked_allocation_counts_[MemoryKind::kMapped] -= mapped_allocations_.erase(*allocation.parent);
    return;
  }
  const MemoryKind kind = allocation.kind;
  if (kind == MemoryKind::kDevice) live_allocations_.insert(allocation.address);
  if (kind == MemoryKind::kMapped) mapped_allocations_.insert(allocation.address);
  if (kind == MemoryKind::kPinned || kind == MemoryKind::kMapped || (kind == MemoryKind::kManaged && checks_.uninit) ||
      (kind == MemoryKind::kVariable && is_program_variable(allocation)))
    ++unchecked_allocation_counts_[kind];
}

void CheckCoverage::add_launch_losses(std::vector<Loss>& losses) const {
  losses.push_back({{},
                    LossKind::kLaunchesUnchecked,
                    unprobed_launch_count_,
                    format_text("{} could not be checked or watched: the inline engine did not trace their kernels, or "
                                "they ran in a second context.",
                                format_count(unprobed_launch_count_, "launch", "launches"))});
  losses.push_back({{},
                    LossKind::kLaunchesUnchecked,
                    disarmed_launch_count_,
                    format_text("{} had no check of bounds or of uninitialised reads, because it was unknown which "
                                "memory they may use: in a graph that frees memory or uses a caching allocator's, "
                                "during the capture of a graph, or after a call that is not logged.",
                                format_count(disarmed_launch_count_, "launch", "launches"))});
}

void CheckCoverage::add_access_losses(std::vector<Loss>& losses) const {
  AffectedLaunches without_address, float_stores, heap;
  std::set<std::string> opcodes;
  for (const auto& [id, kernel] : kernels_) {
    if (!kernel.accesses.opcodes_without_address.empty()) without_address.add(kernel.symbol, kernel.launch_count);
    if (kernel.accesses.has_unchecked_float_store) float_stores.add(kernel.symbol, kernel.launch_count);
    if (kernel.uses_heap) heap.add(kernel.symbol, kernel.launch_count);
    opcodes.insert(kernel.accesses.opcodes_without_address.begin(), kernel.accesses.opcodes_without_address.end());
  }
  without_address.add_loss(LossKind::kAccessesUnchecked,
                           format_text("accesses by TMA, textures or surfaces ({}) were not {}", join_strings(opcodes),
                                       checks_.needs_gpu_probes() ? "checked" : "watched"),
                           losses);
  float_stores.add_loss(LossKind::kAccessesUnchecked,
                        "some stores were not checked for NaNs: floating-point atomics, or values whose format the "
                        "machine code does not show",
                        losses);
  heap.add_loss(LossKind::kAccessesUnchecked, "accesses to memory from the device's malloc were not checked", losses);
}

void CheckCoverage::add_allocation_losses(uint64_t untracked_allocation_count, std::vector<Loss>& losses) const {
  const auto add = [&](uint64_t count, std::string_view noun, std::string_view predicate) {
    losses.push_back(
        {{}, LossKind::kAllocationsUnchecked, count, format_text("{} {}.", format_count(count, noun), predicate)});
  };
  add(untracked_allocation_count, "allocation",
      "went unchecked: 4 GiB or larger, not aligned to 256 bytes, or more than the GPU had memory to track");
  add(forgotten_allocation_count_, "allocation", "went unchecked after the first context had ended");
  add(checks_.uninit ? exported_allocation_count_ : 0, "exported allocation",
      "had no check of uninitialised reads, because another process or device can write there unseen");
  for (const auto& [kind, count] : unchecked_allocation_counts_) {
    if (kind == MemoryKind::kManaged)
      add(count, "managed allocation", "had no check of uninitialised reads, because the host writes there unseen");
    else
      add(count,
          kind == MemoryKind::kVariable ? "__device__ variable"
          : kind == MemoryKind::kPinned ? "pinned allocation"
                                        : "mapped allocation",
          "had no check of bounds or of uninitialised reads");
  }
}

std::vector<Loss> CheckCoverage::get_losses(uint64_t untracked_allocation_count) const {
  std::vector<Loss> losses;
  add_launch_losses(losses);
  add_access_losses(losses);
  add_allocation_losses(untracked_allocation_count, losses);
  std::erase_if(losses, [](const Loss& loss) { return loss.count == 0; });
  return losses;
}

}  // namespace cudarr
