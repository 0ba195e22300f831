#include "postmortem/conversion/unmapped_pages.h"

#include <algorithm>
#include <set>

#include "analysis/host/arguments.h"
#include "postmortem/chunk_replay.h"
#include "postmortem/stop_memory.h"
#include "sass/analysis/control_flow.h"

namespace cudarr {
namespace {

using PageSet = std::set<uint64_t>;  // Each is an address divided by kMappingBytes.

// No GPU has this much memory, so an address that is this far from a buffer's pointer is outside that buffer.
constexpr uint64_t kFarPageCount = (uint64_t{256} << 30) / kMappingBytes;
constexpr uint64_t kAddressablePageCount = (uint64_t{1} << 57) / kMappingBytes;
constexpr size_t kMaxTrackedPages = 4096;

// A global address that lands in the window of shared or local memory has an invalid address space.
bool is_unmapped_access(FaultKind kind) {
  return kind == FaultKind::kIllegalAddress || kind == FaultKind::kInvalidAddressSpace;
}

bool is_impossible_page(uint64_t page) { return page == 0 || page >= kAddressablePageCount; }

// 0 if `references` is empty.
uint64_t get_page_distance(uint64_t page, const PageSet& references) {
  const auto next = references.lower_bound(page);
  uint64_t distance = next != references.end() ? *next - page : UINT64_MAX;
  if (next != references.begin()) distance = std::min(distance, page - *std::prev(next));
  return references.empty() ? 0 : distance;
}

class PageClassifier {
 public:
  PageClassifier(const Code& code, InstructionIndex reported) : code_(code), reported_(reported) {}

  // Returns the pages that `warp` accessed at the reported instruction.
  PageSet add_warp(const CapturedWarp& warp) {
    PageSet pages;
    const StoppedWarp& stopped = *warp.stopped;
    std::array<std::optional<uint64_t>, kLanes> last_pages;
    const auto add_visit = [&](const Registers& registers, LaneMask lanes) {
      for (const unsigned lane : lanes) {
        const auto addresses =
            list_global_addresses(code_[reported_], registers, LaneMask::only(lane), warp.warp.windows);
        last_pages[lane] = addresses.empty() ? std::nullopt : std::optional(addresses.front() / kMappingBytes);
        has_unknown_address_ |= addresses.empty();
        insert_pages(addresses, pages);
      }
    };
    if (warp.steps.empty()) add_visit(stopped.registers, stopped.active & get_enabled_lanes(stopped.registers));
    replay_last_steps(code_, warp.steps, stopped.registers, [&](const Step& step, const Registers& registers) {
      // The GPU reports the first fault, so the other accesses that precede it were valid.
      if (step.instruction == reported_)
        add_visit(registers, step.executed);
      else if (stopped.exception && pages.empty() && is_unconditional_access(code_[step.instruction]))
        insert_pages(list_global_addresses(code_[step.instruction], registers, step.executed, warp.warp.windows),
                     valid_pages_);
    });
    // A history that is not from the entry may be that of only some lanes.
    if (!warp.steps.empty() && !warp.warp.from_entry)
      has_unknown_address_ |= warp.steps.back().steps.back().active != stopped.valid;
    for (const unsigned lane : stopped.valid)
      if (stopped.exception && last_pages[lane] && has_loaded_data(stopped, lane))
        valid_pages_.insert(*last_pages[lane]);
    return pages;
  }

  bool has_unknown_address() const { return has_unknown_address_; }
  const PageSet& get_valid_pages() const { return valid_pages_; }

 private:
  static void insert_pages(std::span<const uint64_t> addresses, PageSet& pages) {
    for (const uint64_t address : addresses) {
      pages.insert(address / kMappingBytes);
      // The extremes are the least plausible, so they are kept.
      if (pages.size() > kMaxTrackedPages) pages.erase(std::next(pages.begin()));
    }
  }

  // A prefetch never faults, and a load with a trailing predicate may access nothing.
  static bool is_unconditional_access(const Instruction& instruction) {
    return instruction.accesses.size() == 1 && (instruction.accesses[0].loaded || instruction.accesses[0].stored) &&
           !instruction.operands.empty() && !is_predicate(instruction.operands.back().reg);
  }

  LaneMask get_enabled_lanes(const Registers& registers) const {
    const auto& guard = code_[reported_].guard;
    LaneMask lanes;
    for (const unsigned lane : LaneMask::all())
      if (!guard || registers.read(guard->predicate, lane) == (guard->inverted ? 0 : 1)) lanes |= LaneMask::only(lane);
    return lanes;
  }

  // A load gives 0 in the lanes that fault, and the true value in the others.
  bool has_loaded_data(const StoppedWarp& stopped, unsigned lane) const {
    const Instruction& load = code_[reported_];
    if (load.accesses.size() != 1 || !load.accesses[0].loaded || !stopped.next[lane]) return false;
    const Register destination = *load.accesses[0].loaded;
    return stopped.registers.read(destination, lane).value_or(0) != 0 &&
           !may_change_between(code_, reported_, *stopped.next[lane], false, [&](const Instruction& later) {
             return &later != &load && (!later.decoded || later.flow == Flow::kCall || later.flow == Flow::kReturn ||
                                        std::ranges::contains(later.writes, destination));
           });
  }

  const Code& code_;
  InstructionIndex reported_;
  PageSet valid_pages_;
  bool has_unknown_address_ = false;
};

auto find_marked_warp(const CapturedBlock& block) {
  return std::ranges::find_if(block.warps, [](const CapturedWarp& warp) {
    return warp.stopped && warp.stopped->exception && warp.stopped->exception->instruction &&
           is_unmapped_access(warp.stopped->exception->kind);
  });
}

}  // namespace

std::vector<uint64_t> list_valid_pages(const CapturedBlock& block) {
  std::vector<uint64_t> addresses;
  const auto marked = find_marked_warp(block);
  if (marked == block.warps.end()) return addresses;
  PageClassifier classifier(block.kernel->code, *marked->stopped->exception->instruction);
  classifier.add_warp(*marked);
  for (const uint64_t page : classifier.get_valid_pages()) addresses.push_back(page * kMappingBytes);
  return addresses;
}

std::vector<AddressRange> infer_unmapped_pages(const CapturedBlock& block,
                                               std::span<const uint64_t> argument_pointers) {
  const auto marked = find_marked_warp(block);
  if (marked == block.warps.end()) return {};
  PageClassifier classifier(block.kernel->code, *marked->stopped->exception->instruction);
  PageSet candidates = classifier.add_warp(*marked);
  PageSet references = classifier.get_valid_pages();
  std::erase_if(candidates, [&](uint64_t page) { return references.contains(page); });
  if (candidates.empty()) return {};
  for (const uint64_t pointer : argument_pointers) references.insert(pointer / kMappingBytes);

  const auto get_implausibility = [&](uint64_t page) {
    return is_impossible_page(page) ? UINT64_MAX : get_page_distance(page, references);
  };
  const uint64_t worst = get_implausibility(std::ranges::max(candidates, {}, get_implausibility));
  // An address that is not known is less plausible than the page of an argument.
  if (worst == 0 && classifier.has_unknown_address()) return {};
  const uint64_t threshold = worst == UINT64_MAX ? worst : std::min(worst, kFarPageCount);
  // The other warps need not have faulted, so their pages count only if they are far from every valid one.
  for (const CapturedWarp& warp : block.warps)
    if (worst >= kFarPageCount && warp.stopped && &warp != &*marked) candidates.merge(classifier.add_warp(warp));

  std::vector<AddressRange> unmapped;
  for (const uint64_t page : candidates)
    if (get_implausibility(page) >= threshold) unmapped.push_back({DeviceAddress(page * kMappingBytes), kMappingBytes});
  return unmapped;
}

}  // namespace cudarr
