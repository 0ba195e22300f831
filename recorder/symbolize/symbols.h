// Reads functions and lines from a host program or library.
#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <optional>

#include "common/system.h"
#include "schema/host.h"

namespace cudarr {

struct HostObject {
  std::filesystem::path path;
  Descriptor file;  // Empty if it could not be opened.
};

// For each return address, the calls that were inlined there and then the function that holds it.
using FramesByAddress = std::map<uint64_t, HostStack>;

// A function that ends by jumping to another, as one whose last statement is a launch does, leaves no frame. An
// optimising compiler lists such jumps, and the function that each call was meant for. Names are demangled, or bare
// for a static function.
struct CallSites {
  struct Jump {
    uint64_t end = 0;  // Where it would return to if it were a call.
    std::string callee;
  };
  std::map<uint64_t, std::string> callees;  // By return address.
  std::multimap<std::string, Jump> jumps;   // By the function that they leave.
};

struct ObjectSymbols {
  FramesByAddress frames;
  CallSites calls;
  uint64_t unresolved_count = 0;  // Addresses that were left without lines when the deadline passed.
};

// Gives every address in `symbols` that has no frames at least one. Reads lines only if given a deadline.
void symbolize_addresses(const HostObject& object, ObjectSymbols& symbols,
                         std::optional<std::chrono::steady_clock::time_point> deadline);

}  // namespace cudarr
