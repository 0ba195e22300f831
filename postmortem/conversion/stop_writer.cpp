#include "postmortem/conversion/stop_writer.h"

#include <algorithm>

#include "analysis/host/arguments.h"
#include "common/plural.h"
#include "postmortem/chunk_replay.h"
#include "postmortem/conversion/unmapped_pages.h"
#include "postmortem/stop_memory.h"
#include "replayer/source_location.h"

namespace cudarr {
namespace {

constexpr size_t kMaxSourceLookups = 1024;

// Each kernel has the same index as a KernelId and as a CodeId.
class StopWriter {
 public:
  StopWriter(const Snapshot& snapshot, CapturedStop& captured, TraceWriter& writer)
      : snapshot_(snapshot), captured_(captured), writer_(writer), memory_(snapshot, stop_) {}

  Result<> write(const std::optional<SourceDirectory>& sources) && {
    for (const CapturedKernel& kernel : captured_.kernels) {
      const Kernel record{.symbol = kernel.symbol, .layout = kernel.image.layout};
      CUDARR_CHECK(writer_.add_kernels({&record, 1}));
      CUDARR_CHECK(write_sources(kernel.image, sources));
      CUDARR_CHECK(writer_.add_code(kernel.image.code));
    }
    for (CapturedBlock& block : captured_.blocks) CUDARR_CHECK(write_block(block));
    if (const auto& orphan = captured_.orphan) {
      stop_.orphan = orphan->exception;
      if (orphan->kernel != nullptr) {
        stop_.orphan_kernel = KernelId(get_kernel_index(&orphan->kernel->image));
        stop_.orphan_code = CodeId(stop_.orphan_kernel->value);
      }
    }
    std::ranges::sort(stop_.unmapped, {}, &AddressRange::start);
    if (!are_mappings_incomplete_)
      stop_.mappings.assign(snapshot_.get_mappings().begin(), snapshot_.get_mappings().end());
    if (captured_.is_fault) stop_.other_faulted_warps = captured_.other_warp_count;
    CUDARR_CHECK(writer_.add_stop(stop_));

    const uint32_t running_count = captured_.is_fault ? 0 : captured_.other_warp_count;
    add_loss(LossKind::kWarpsNotKept, running_count, "in other blocks had not finished either.");
    add_loss(LossKind::kWarpsExited, omitted_warp_count_, "of a stopped block had exited and left no history.");
    return writer_.add_losses(captured_.losses);
  }

 private:
  void add_loss(LossKind kind, uint64_t warp_count, std::string_view predicate) {
    if (warp_count > 0)
      captured_.losses.push_back(
          {{}, kind, warp_count, format_text("{} {}", format_count(warp_count, "warp"), predicate)});
  }

  size_t get_kernel_index(const KernelImage* image) const {
    const auto get_image = [](const CapturedKernel& kernel) { return &kernel.image; };
    return std::ranges::find(captured_.kernels, image, get_image) - captured_.kernels.begin();
  }

  Result<> write_sources(const KernelImage& kernel, const std::optional<SourceDirectory>& directory) {
    for (const CodeFile& file : kernel.code.files) {
      if (source_paths_.size() >= kMaxSourceLookups || !source_paths_.insert(file.path).second) continue;
      std::optional<SourceFile> source;
      if (!kernel.ptx.empty())
        source = SourceFile{file.path, kernel.ptx};
      else if (directory && !is_library_file(file.path))
        source = directory->find_source(file);
      if (source) CUDARR_CHECK(writer_.add_source(*source));
    }
    return {};
  }

  Result<> write_block(CapturedBlock& block) {
    std::vector<CapturedWarp*> warps;
    for (CapturedWarp& warp : block.warps)
      if (warp.stopped || !warp.steps.empty()) warps.push_back(&warp);
    omitted_warp_count_ += block.warps.size() - warps.size();
    if (warps.empty()) return {};
    // The first warp with an exception is the primary fault.
    std::ranges::stable_sort(warps, {}, [](const CapturedWarp* warp) {
      return std::pair(!warp->stopped, !warp->stopped || !warp->stopped->exception);
    });
    const Code& code = block.kernel->code;
    const size_t kernel_index = get_kernel_index(block.kernel);
    for (CapturedWarp* warp : warps) {
      warp->warp.kernel = KernelId(kernel_index);
      warp->warp.code = CodeId(kernel_index);
      CUDARR_TRY(id, writer_.add_warp(warp->warp));
      for (const StepChunk& chunk : warp->steps) CUDARR_CHECK(writer_.add_chunk(id, pack_chunk(code, chunk)));
      if (warp == warps.front()) memory_.save_block(*block.kernel, block.grid, find_resident_warp(block), id);
      if (!warp->stopped) continue;
      warp->stopped->warp = id;
      read_assert_message(block, *warp);
      memory_.save_warp(code, warp->warp, warp->state, *warp->stopped, warp->steps);
      stop_.warps.push_back(*warp->stopped);
    }
    if (captured_.is_fault) refine_unmapped(block);
    return {};
  }

  static std::optional<WarpState> find_resident_warp(const CapturedBlock& block) {
    const auto resident =
        std::ranges::find_if(block.warps, [](const CapturedWarp& warp) { return warp.state.has_value(); });
    return resident != block.warps.end() ? resident->state : std::nullopt;
  }

  // The condition is the first argument of the call, which only the steps still show.
  void read_assert_message(const CapturedBlock& block, CapturedWarp& warp) const {
    auto& exception = warp.stopped->exception;
    if (!exception || exception->kind != FaultKind::kAssert || exception->lanes.empty() || !warp.state) return;
    const unsigned lane = exception->lanes.lowest();
    std::optional<uint64_t> address;
    replay_last_steps(block.kernel->code, warp.steps, {}, [&](const Step& step, const Registers& registers) {
      if (step.instruction == exception->instruction && step.executed.has(lane))
        address = registers.read_pair(kFirstArgument, lane);
    });
    if (!address) return;
    exception->message = read_text(snapshot_, *warp.state, lane, DeviceAddress(*address));
    if (const auto module = snapshot_.get_module(block.grid.module); module && exception->message.empty())
      exception->message = (*module)->find_string_literal(DeviceAddress(*address));
  }

  bool is_dumped(uint64_t address) const {
    std::array<uint8_t, 1> byte{};
    return snapshot_.read_global(DeviceAddress(address), byte);
  }

  // The driver dumps nothing that cuMemMap mapped. So a page that is absent proves nothing if the warp accessed another
  // absent one successfully, or if an argument points to absent memory shortly before it. Elimination then decides, as
  // it does without any mappings.
  void refine_unmapped(const CapturedBlock& block) {
    constexpr uint64_t kMaxBufferBytes = uint64_t{256} << 30;
    std::vector<uint64_t> pointers, absent_pointers;
    for (const MemoryImage& image : snapshot_.read_constant_bank(block.grid, 0)) {
      for (const ArgumentWord& word : list_argument_words(block.kernel->layout, image)) {
        const auto follows_word = [&](const AddressRange& page) {
          return page.start.value + page.size - word.value < kMaxBufferBytes;
        };
        const bool is_absent =
            word.value > UINT32_MAX && !is_dumped(word.value) && std::ranges::any_of(stop_.unmapped, follows_word);
        if (is_absent) absent_pointers.push_back(word.value);
        if (is_absent || looks_like_pointer(word.value)) pointers.push_back(word.value);
      }
    }
    for (const uint64_t page : list_valid_pages(block))
      if (!is_dumped(page)) absent_pointers.push_back(page);
    const auto get_page = [](const AddressRange& range) { return range.start.value / kMappingBytes; };
    const bool is_ambiguous =
        !absent_pointers.empty() &&
        std::ranges::adjacent_find(stop_.unmapped, std::not_equal_to(), get_page) != stop_.unmapped.end();
    if (snapshot_.get_absent_memory().global || is_ambiguous) {
      std::vector<AddressRange> pages = infer_unmapped_pages(block, pointers);
      if (is_ambiguous) std::erase_if(pages, [&](const AddressRange& page) { return is_dumped(page.start.value); });
      stop_.unmapped = std::move(pages);
      stop_.is_unmapped_inferred = !stop_.unmapped.empty();
    }
    are_mappings_incomplete_ = std::ranges::any_of(absent_pointers, [&](uint64_t pointer) {
      return !std::ranges::contains(stop_.unmapped, pointer / kMappingBytes, get_page);
    });
  }

  const Snapshot& snapshot_;
  CapturedStop& captured_;
  TraceWriter& writer_;
  Stop stop_;
  MemorySaver memory_;
  std::set<std::string> source_paths_;
  uint64_t omitted_warp_count_ = 0;
  bool are_mappings_incomplete_ = false;
};

}  // namespace

Result<> write_stop(const Snapshot& snapshot, CapturedStop& captured, const std::optional<SourceDirectory>& sources,
                    TraceWriter& writer) {
  return StopWriter(snapshot, captured, writer).write(sources);
}

}  // namespace cudarr
