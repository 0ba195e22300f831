// The messages between capture_launches and the library that it injects into a program. The library sends a
// LaunchEvent before each launch, and then answers requests until one of type kResume.
#pragma once

#include <string>
#include <tuple>

#include "recorder/protocol/encoding.h"
#include "tests/launches/capture.h"

namespace cudarr::test {

inline constexpr const char* kSocketVariable = "CUDARR_CAPTURE_SOCKET";  // Its value is a file descriptor.

struct LaunchEvent {
  std::string symbol;
  LaunchShape shape;
  Bytes parameters;
};

struct MemoryRange {
  uint64_t address = 0;
  uint64_t size = 0;  // 0 if nothing was found.
};

enum class InjectionRequestType : uint8_t {
  kReadCubin,       // The reply is Bytes: the module that has the kernel.
  kFindVariable,    // The reply is the MemoryRange of `symbol`.
  kFindAllocation,  // The reply is the MemoryRange that contains `range.address`.
  kReadMemory,      // The reply is the Bytes of `range`; empty on an error.
  kRunLaunch,       // The reply is an int, the CUresult of the completed launch.
  kResume,          // No reply.
};

struct InjectionRequest {
  InjectionRequestType type = InjectionRequestType::kResume;
  MemoryRange range;
  std::string symbol;
};

}  // namespace cudarr::test

namespace cudarr::protocol {

template <>
inline constexpr auto kMembers<test::LaunchEvent> =
    std::tuple(&test::LaunchEvent::symbol, &test::LaunchEvent::shape, &test::LaunchEvent::parameters);
template <>
inline constexpr auto kMembers<test::InjectionRequest> =
    std::tuple(&test::InjectionRequest::type, &test::InjectionRequest::range, &test::InjectionRequest::symbol);

}  // namespace cudarr::protocol
