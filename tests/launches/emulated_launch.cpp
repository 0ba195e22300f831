#include "tests/launches/emulated_launch.h"

#include <algorithm>
#include <cstring>

namespace cudarr::test {
namespace {

using emulator::AddressRange, emulator::RunStatus;

// Like kModuleBase, these stand for addresses that the driver chooses.
constexpr AddressRange kHeapRange{kModuleBase + (1 << 30), 8 << 20};
constexpr DeviceAddress kCooperativeWorkspace = kHeapRange.first + kHeapRange.size;
constexpr std::array<uint8_t, 64> kCooperativeWorkspaceBytes{};

uint32_t read_word(const Bytes& bytes, size_t offset) {
  uint32_t word = 0;
  std::memcpy(&word, &bytes[offset], std::min(sizeof word, bytes.size() - offset));
  return word;
}

// Whether the byte at `offset` is part of a pointer to code or to the heap, whose value on the GPU is not captured.
bool is_in_placeholder_pointer(const Bytes& bytes, size_t offset) {
  const size_t high_offset = (offset & ~size_t{7}) + 4;
  return high_offset < bytes.size() && read_word(bytes, high_offset) == kModuleBase.value >> 32;
}

}  // namespace

EmulatedLaunch::EmulatedLaunch(const LoadedKernel& kernel, CapturedLaunch& launch, EmulationOptions options)
    : kernel_(kernel),
      launch_(launch),
      options_(std::move(options)),
      source_(launch.block_indices.empty() || options_.fetch_page ? UnknownReason::kUnmapped
                                                                  : UnknownReason::kUnavailableMemory) {}

void EmulatedLaunch::read_page(DeviceAddress first, emulator::Page& page) const {
  const std::scoped_lock lock(source_mutex_);
  if (options_.fetch_page)
    for (CapturedRegion& region : options_.fetch_page(first.value))
      add_region(launch_.regions.emplace_back(std::move(region)));
  source_.read_page(first, page);
}

void EmulatedLaunch::add_region(const CapturedRegion& region) const {
  const auto relocated = relocated_regions_.find(region.address);
  source_.add_region(DeviceAddress(region.address),
                     relocated != relocated_regions_.end() ? relocated->second : region.before);
}

void EmulatedLaunch::before_access(emulator::WarpEvent&, const emulator::LaneAccess& access) {
  if (access.space != Space::kGlobal || access.kind != AccessKind::kAtomic) return;
  for (const unsigned lane : access.lanes)
    for (uint32_t offset = 0; offset < access.size; offset += 4)
      atomic_words_.insert((access.addresses[lane] + offset) & ~uint64_t{3});
}

void EmulatedLaunch::initialize_variables(emulator::Launch& launch) {
  for (const auto& [symbol, variable] : kernel_.variables) {
    const auto captured = std::ranges::find(launch_.variables, symbol, &CapturedVariable::symbol);
    if (captured == launch_.variables.end()) {
      if (!variable.is_constant) source_.add_region(DeviceAddress(variable.address), variable.initial_bytes);
      continue;
    }
    const auto region = std::ranges::find(launch_.regions, captured->address, &CapturedRegion::address);
    if (region == launch_.regions.end() || region->before.size() != variable.initial_bytes.size()) continue;
    Bytes& bytes = relocated_regions_[region->address] = region->before;
    for (const uint64_t offset : variable.pointer_offsets)
      std::memcpy(&bytes[offset], &variable.initial_bytes[offset], std::min(sizeof(uint64_t), bytes.size() - offset));
    if (variable.is_constant)
      std::ranges::copy(bytes, &launch.constant_banks[kVariableBank].bytes.at(variable.address));
  }
}

Result<> EmulatedLaunch::run() {
  emulator::Launch launch = kernel_.create_launch(launch_.shape, launch_.parameters);
  launch.heap = kHeapRange;
  launch.cooperative_workspace = kCooperativeWorkspace;
  source_.add_region(kCooperativeWorkspace, kCooperativeWorkspaceBytes);
  initialize_variables(launch);
  for (const CapturedRegion& region : launch_.regions) add_region(region);
  const emulator::Program program = kernel_.create_program();
  for (InstructionIndex index; index.value < kernel_.image.code.instructions.size(); index = index + 1)
    if (!program.is_supported(index)) comparison_.unsupported_instructions.push_back(index);
  if (!launch_.block_indices.empty()) return run_blocks(program, launch);
  CUDARR_TRY(result, emulator::run_grid(program, launch, memory_, options_.grid));
  comparison_.run = std::move(result);
  return {};
}

Result<> EmulatedLaunch::run_blocks(const emulator::Program& program, const emulator::Launch& launch) {
  // Without an observer the emulator takes its fastest paths, which are the ones to test.
  const bool has_atomics = std::ranges::any_of(kernel_.image.code.instructions, [](const Instruction& instruction) {
    return std::ranges::count(instruction.accesses, AccessKind::kAtomic, &Access::kind) != 0;
  });
  emulator::RunOptions options = options_.grid.run;
  if (has_atomics && options.observer == nullptr) options.observer = this;
  CUDARR_TRY(runner, emulator::BlockRunner::create(program, launch, memory_, options));
  emulator::GridResult& result = comparison_.run;
  std::vector<uint64_t>& indices = launch_.block_indices;
  for (size_t i = 0; i < indices.size(); ++i) {
    const Dim3 block_index = launch.grid_size.to_coordinates(indices[i]);
    runner.start(block_index);
    const RunStatus status = runner.run();
    result.step_count += runner.get_result().step_count;
    if (status != RunStatus::kCompleted) {
      result.status = status;
      result.failed_blocks.push_back({block_index, runner.get_result()});
      break;
    }
    // A block beyond the end of the data gives nothing to compare.
    if (options_.fetch_page && i + 1 == indices.size() && indices.front() != 0 && indices.back() != 0 &&
        memory_.list_stores().empty())
      indices.push_back(std::ranges::min(indices) / 2);
  }
  return {};
}

void EmulatedLaunch::compare_region(const CapturedRegion& region, std::span<const AddressRange> stores) {
  const uint64_t size = region.before.size();
  std::vector<bool> is_stored(size);
  const auto get_end = [](const AddressRange& range) { return range.first.value + range.size; };
  auto store = std::ranges::upper_bound(stores, region.address, {}, get_end);
  const auto has_store = [&] { return store != stores.end() && store->first.value < region.address + size; };
  if (!has_store() && (!launch_.block_indices.empty() || region.before == region.after)) return;
  for (; has_store(); ++store)
    std::fill(is_stored.begin() + (std::max(store->first.value, region.address) - region.address),
              is_stored.begin() + std::min(get_end(*store) - region.address, size), true);
  const emulator::MemoryImage emulated = memory_.read({DeviceAddress(region.address), size});
  for (uint64_t offset = 0; offset < size; ++offset) {
    const bool is_changed = region.before[offset] != region.after[offset];
    const uint64_t word_offset = offset & ~uint64_t{3}, word_address = region.address + word_offset;
    if (!is_stored[offset] && !(is_changed && launch_.block_indices.empty())) continue;
    if (emulated.reasons[offset] != UnknownReason::kNone) {
      ++comparison_.unknown_counts[emulated.reasons[offset]];
    } else if (is_stored[offset] && emulated.bytes[offset] == region.after[offset]) {
      ++comparison_.equal_count;
      comparison_.changed_count += is_changed ? 1 : 0;
    } else if (memory_.has_missing_stores) {
      ++comparison_.unknown_counts[UnknownReason::kMissingStore];
    } else if (is_stored[offset] && is_in_placeholder_pointer(emulated.bytes, offset)) {
      ++comparison_.unknown_counts[UnknownReason::kHardwareInput];
    } else if (atomic_words_.contains(word_address)) {
      ++comparison_.contended_count;
    } else {
      ++comparison_.differing_count;
      auto& words = comparison_.differing_words;
      if (words.size() < Comparison::kMaxDifferingWordCount && (words.empty() || words.back().address != word_address))
        words.push_back({word_address, read_word(region.before, word_offset), read_word(region.after, word_offset),
                         read_word(emulated.bytes, word_offset)});
    }
  }
}

Comparison EmulatedLaunch::compare_stores() {
  options_.fetch_page = nullptr;
  const std::vector<AddressRange> stores = memory_.list_stores();
  for (const CapturedRegion& region : launch_.regions) compare_region(region, stores);
  return std::move(comparison_);
}

}  // namespace cudarr::test
