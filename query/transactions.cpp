#include "query/transactions.h"

#include <algorithm>
#include <span>

namespace cudarr::sql {
namespace {

constexpr unsigned kSectorBytes = 32;
constexpr unsigned kBanks = 32;
constexpr unsigned kBankBytes = 4;

// Calls `visit(first, count)` for runs of the units of `unit` bytes that the lanes access, each unit once.
template <class Visit>
void for_each_unit(const LaneAddresses& addresses, LaneMask lanes, unsigned size, unsigned unit, Visit visit) {
  std::array<uint64_t, kLanes> starts;
  size_t count = 0;
  for (const unsigned lane : lanes) starts[count++] = addresses.lanes[lane];
  const auto sorted = std::span(starts).first(count);
  std::ranges::sort(sorted);
  uint64_t next_unit = 0;  // The units below this one.
  for (const uint64_t start : sorted) {
    const uint64_t first = std::max(start / unit, next_unit);
    next_unit = (start / unit) + (((start % unit) + size + unit - 1) / unit);
    visit(first, static_cast<uint32_t>(next_unit - first));
  }
}

}  // namespace

Transactions count_global_sectors(const LaneAddresses& addresses, unsigned size) {
  uint32_t sectors = 0, bytes = 0;
  for_each_unit(addresses, addresses.known, size, kSectorBytes, [&](uint64_t, uint32_t count) { sectors += count; });
  for_each_unit(addresses, addresses.known, size, 1, [&](uint64_t, uint32_t count) { bytes += count; });
  return {sectors, (bytes + kSectorBytes - 1) / kSectorBytes};
}

Transactions count_shared_wavefronts(const LaneAddresses& addresses, unsigned size) {
  const unsigned lanes_per_wavefront = std::clamp(kBanks * kBankBytes / size, 1U, kLanes);
  Transactions wavefronts;
  for (unsigned first_lane = 0; first_lane < kLanes; first_lane += lanes_per_wavefront) {
    const LaneMask lanes =
        addresses.known & LaneMask::first(first_lane + lanes_per_wavefront) & ~LaneMask::first(first_lane);
    if (lanes.empty()) continue;
    std::array<uint32_t, kBanks> words{};
    for_each_unit(addresses, lanes, size, kBankBytes, [&](uint64_t first, uint32_t count) {
      for (uint32_t i = 0; i < count; ++i) ++words[(first + i) % kBanks];
    });
    wavefronts.actual += std::ranges::max(words);
    ++wavefronts.ideal;
  }
  return wavefronts;
}

}  // namespace cudarr::sql
