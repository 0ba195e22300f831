// Selects the operands that made a value invalid, and detects the errors that recorded values prove.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "analysis/host/host_view.h"
#include "analysis/slice/graph.h"

namespace cudarr::chain {

// A value that the slice may follow, with the constraints that it has to satisfy.
struct SliceCandidate {
  ValueRef input;
  ValueType type = ValueType::kUnknown;
  bool is_relevant = true;
  unsigned side_depth = 0;  // How many links it lies off the main path.
  bool is_masked = false;   // Only some of its bits are used, as of a hash, so it may overflow.
  Consequence consequence = Consequence::kPathTaken;  // For a condition.
  std::optional<uint64_t> limit;                      // From this size on, it alone takes the address out of bounds.
  uint64_t alignment = 1;                             // It had to be a multiple of this.
};

// The pointer that an address was computed from.
struct BasePointer {
  ValueRef pointer;
  bool is_invalid = false;           // The pointer was invalid before anything was added to it.
  bool is_allocation_start = false;  // It is the start of a live allocation, so sums read better as offsets.
};

class OperandRanker {
 public:
  explicit OperandRanker(Graph& graph) : graph_(graph) {}

  // Finds the base of a 64-bit address, and remembers the sums that lead from it.
  std::optional<BasePointer> find_base(const ValueRef& address, const HostView& host);
  const BasePointer* get_base(const ValueRef& input) const;  // If `input` is a base or such a sum.

  // Skips conversions that preserve the value, collapses the instructions of a division, and infers the type.
  SliceCandidate simplify(SliceCandidate candidate);
  // Returns a simplified candidate for each operand.
  std::vector<SliceCandidate> get_operands(const SliceCandidate& candidate);
  // The same for addends that represent all those of a long sum.
  std::vector<SliceCandidate> rank_addends(const SliceCandidate& candidate, std::span<const ValueRef> inputs) {
    return rank_operands(candidate, inputs, false);
  }
  // The error that the operands and the result of one operation prove, if any.
  static std::optional<Finding> detect_finding(const SliceCandidate& candidate);

 private:
  std::vector<SliceCandidate> rank_operands(const SliceCandidate& candidate, std::span<const ValueRef> inputs,
                                            bool has_finding);
  static SliceCandidate propagate_constraints(const SliceCandidate& candidate, std::span<const ValueRef> inputs,
                                              size_t index);
  bool is_sufficient_cause(const SliceCandidate& result, const SliceCandidate& operand) const;

  Graph& graph_;
  std::map<const ExpressionNode*, BasePointer> bases_;
};

}  // namespace cudarr::chain
