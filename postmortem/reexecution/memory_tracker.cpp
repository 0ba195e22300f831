#include "postmortem/reexecution/memory_tracker.h"

#include <utility>

namespace cudarr::reexecution {
namespace {

constexpr unsigned kWordBytes = 4;

// Only a global address has more than 32 bits, and none has more than 57.
uint64_t get_word_key(Space space, uint64_t address, unsigned warp, unsigned lane) {
  const uint64_t thread = space == Space::kLocal ? (warp * kLanes) + lane : 0;
  return uint64_t{std::to_underlying(space)} << 60 ^ thread << 32 ^ address / kWordBytes;
}

}  // namespace

void OverwriteTracker::add_access(const emulator::LaneAccess& access) {
  if (access.space != Space::kGlobal) return;
  PageState* page = nullptr;
  uint64_t page_index = 0;
  for (const unsigned lane : access.lanes) {
    for (uint64_t address = access.addresses[lane], remaining = access.size; remaining > 0;) {
      if (std::exchange(page_index, address / emulator::kPageBytes) != page_index || page == nullptr)
        page = &pages_[page_index];
      const uint64_t shift = address % 64, count = std::min(remaining, 64 - shift), word = address / 64 % kWordCount;
      const uint64_t bits = ~uint64_t{0} >> (64 - count) << shift;
      if (access.kind != AccessKind::kWrite) page->loaded[word] |= bits & ~page->stored[word];
      if (access.kind != AccessKind::kRead) {
        for (uint64_t added = bits & page->loaded[word] & ~page->stored[word]; added != 0; added &= added - 1)
          overwritten_.insert(address - shift + std::countr_zero(added));
        page->stored[word] |= bits;
      }
      address += count;
      remaining -= count;
    }
  }
}

void StoreTracker::add_access(const emulator::LaneAccess& access, const Context& context,
                              std::span<std::vector<ForwardedWord>, kLanes> forwarded) {
  const bool is_read = access.kind == AccessKind::kRead;
  if (!is_read && !access.unknown_lanes.empty()) {
    unknown_store_spaces_ |= 1U << std::to_underlying(access.space);
    ++unknown_store_count_;
  }
  const bool moves_words = context.step && (is_read || (access.kind == AccessKind::kWrite && context.first_slot));
  if ((is_read && (!moves_words || access.is_strong)) || (last_stores_.empty() && (is_read || !moves_words))) return;
  for (const unsigned lane : access.lanes) {
    for (uint32_t offset = 0; offset < access.size; offset += kWordBytes) {
      const uint64_t address = access.addresses[lane] + offset;
      const uint64_t key = get_word_key(access.space, address, context.warp, lane);
      const auto found = last_stores_.find(key);
      const StoredWord* previous = found == last_stores_.end() ? nullptr : &found->second;
      const bool is_own = previous != nullptr && previous->warp == context.warp && previous->lane == lane;
      const WordAccess word{context.step.value_or(0), static_cast<uint8_t>(offset / kWordBytes)};
      if (is_read) {
        if (is_own && !previous->is_contended && previous->unknown_store_count == unknown_store_count_)
          forwarded[lane].push_back({word, previous->store});
      } else if (!moves_words) {
        last_stores_.erase(key);
      } else {
        const bool is_contended = previous != nullptr && previous->barrier_count == context.barrier_count &&
                                  (!is_own || previous->is_contended);
        const sass::Slot slot = *context.first_slot + word.word;
        const auto value = context.registers.unknown[slot].has(lane)
                               ? std::nullopt
                               : std::optional(context.registers.rows[slot][lane]);
        last_stores_[key] = {access.space,
                             DeviceAddress(address),
                             static_cast<uint8_t>(context.warp),
                             static_cast<uint8_t>(lane),
                             word,
                             value,
                             context.barrier_count,
                             unknown_store_count_,
                             is_contended};
      }
    }
  }
}

std::vector<StoredWord> StoreTracker::list_last_stores() const {
  std::vector<StoredWord> stores;
  for (const auto& [key, store] : last_stores_)
    if (!store.is_contended) stores.push_back(store);
  return stores;
}

bool StoreTracker::has_store_to_unknown_address(Space space) const {
  return (unknown_store_spaces_ & (1U << std::to_underlying(space) | 1U << std::to_underlying(Space::kGeneric))) != 0;
}

}  // namespace cudarr::reexecution
