#include "cubin/nv_info.h"

#include "common/byte_reader.h"

namespace cudarr {
namespace {

enum class Attribute : uint8_t {
  kNone = 0,
  kParameterBank = 0x0a,
  kRequiredBlock = 0x10,
  kParameter = 0x17,
  kRegisterCount = 0x2f,
  kIndirectBranches = 0x34,
  kRequiredCluster = 0x3d,
  kLargeParameter = 0x45,
  kBlocksAreClusters = 0x5b,
};

// Calls `visit(attribute, payload)` for each record that has a payload, and with an empty one for each flag.
template <class Visit>
void for_each_record(std::span<const uint8_t> section, Visit visit) {
  constexpr uint8_t kIsFlag = 1, kHasPayload = 4;
  for (ByteReader reader(section); !reader.at_end();) {
    const auto format = reader.read<uint8_t>();
    const auto attribute = reader.read<Attribute>();
    const auto size = reader.read<uint16_t>();
    if (format == kHasPayload) visit(attribute, ByteReader(reader.read_bytes(size)));
    if (format == kIsFlag) visit(attribute, ByteReader(reader.read_bytes(0)));
  }
}

void read_parameter(Attribute attribute, ByteReader payload, std::vector<Parameter>& parameters) {
  payload.read<uint32_t>();
  const auto ordinal = payload.read<uint16_t>();
  const auto offset = payload.read<uint16_t>();
  const auto size = payload.read<uint32_t>();
  if (payload.failed()) return;
  if (ordinal >= parameters.size()) parameters.resize(ordinal + 1);
  parameters[ordinal] = {offset, attribute == Attribute::kParameter ? size >> 18 : size & 0xffff};
}

void read_branches(ByteReader payload, FunctionInfo& info) {
  while (!payload.at_end()) {
    auto& targets = info.branch_targets[CodeOffset(payload.read<uint32_t>())];
    payload.read<uint32_t>();
    for (auto count = payload.read<uint32_t>(); count > 0 && !payload.at_end(); --count)
      targets.emplace_back(payload.read<uint32_t>());
  }
}

}  // namespace

FunctionInfo read_function_info(std::span<const uint8_t> section) {
  FunctionInfo info;
  for_each_record(section, [&](Attribute attribute, ByteReader payload) {
    if (attribute == Attribute::kParameterBank) {
      payload.read<uint32_t>();
      info.parameter_base = payload.read<uint16_t>();
    } else if (attribute == Attribute::kParameter || attribute == Attribute::kLargeParameter) {
      read_parameter(attribute, payload, info.parameters);
    } else if (attribute == Attribute::kIndirectBranches) {
      read_branches(payload, info);
    } else if (attribute == Attribute::kRequiredBlock) {
      info.required_block = payload.read<Dim3>();
    } else if (attribute == Attribute::kRequiredCluster) {
      info.required_cluster = payload.read<Dim3>();
    } else if (attribute == Attribute::kBlocksAreClusters) {
      info.grid_counts_clusters = true;
    }
  });
  return info;
}

std::unordered_map<uint32_t, uint32_t> read_register_counts(std::span<const uint8_t> section) {
  std::unordered_map<uint32_t, uint32_t> counts;
  for_each_record(section, [&](Attribute attribute, ByteReader payload) {
    if (attribute != Attribute::kRegisterCount) return;
    const auto symbol = payload.read<uint32_t>();
    counts[symbol] = payload.read<uint32_t>();
  });
  return counts;
}

// Pairs of numbers, in lists that each begin with a pair (0, marker).
CallGraph read_call_graph(std::span<const uint8_t> section) {
  constexpr int32_t kDirectCalls = -1;
  constexpr int32_t kIndirectCallers = -3;
  CallGraph graph;
  int32_t list = kDirectCalls;
  for (ByteReader reader(section); !reader.at_end();) {
    const auto caller = reader.read<uint32_t>();
    const auto other = reader.read<int32_t>();
    if (caller == 0) {
      list = other;
    } else if (list == kDirectCalls) {
      graph.calls.emplace(caller, other);
    } else if (list == kIndirectCallers) {
      graph.indirect_callers.insert(caller);
    }
  }
  return graph;
}

}  // namespace cudarr
