#include "tests/launches/capture.h"

#include <tuple>

#include "common/system.h"
#include "recorder/protocol/encoding.h"
#include "schema/container/compression.h"

namespace cudarr::protocol {

using test::Capture, test::CapturedLaunch, test::CapturedRegion, test::CapturedVariable;

template <>
inline constexpr auto kMembers<CapturedRegion> =
    std::tuple(&CapturedRegion::address, &CapturedRegion::before, &CapturedRegion::after);
template <>
inline constexpr auto kMembers<CapturedVariable> = std::tuple(&CapturedVariable::symbol, &CapturedVariable::address);
template <>
inline constexpr auto kMembers<CapturedLaunch> = std::tuple(
    &CapturedLaunch::symbol, &CapturedLaunch::module_index, &CapturedLaunch::shape, &CapturedLaunch::parameters,
    &CapturedLaunch::block_indices, &CapturedLaunch::variables, &CapturedLaunch::regions);
template <>
inline constexpr auto kMembers<Capture> = std::tuple(&Capture::modules, &Capture::launches);

}  // namespace cudarr::protocol

namespace cudarr::test {

Result<Capture> read_capture(const std::filesystem::path& path) {
  CUDARR_TRY(contents, read_file(path));
  MemoryBudget budget(uint64_t{2048} * kMiB);
  CUDARR_TRY(bytes, decompress(as_bytes(contents), budget));
  auto capture = protocol::decode<Capture>(bytes);
  if (!capture) return fail("{} is not a capture file", path.string());
  for (const CapturedLaunch& launch : capture->launches) {
    if (launch.module_index >= capture->modules.size())
      return fail("{} has no module with index {}", path.string(), launch.module_index);
    for (const CapturedRegion& region : launch.regions)
      if (region.before.size() != region.after.size())
        return fail("in {}, the region at {:#x} has two sizes", path.string(), region.address);
  }
  return std::move(*capture);
}

Result<> write_capture(const std::filesystem::path& path, const Capture& capture) {
  Bytes bytes;
  protocol::put(bytes, capture);
  const auto level = bytes.size() < 8 * kMiB ? CompressionLevel::kHigh : CompressionLevel::kFast;
  return write_file(path, as_text(compress(bytes, level)));
}

}  // namespace cudarr::test
