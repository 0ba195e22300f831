// Follows the expression graph from a value to its origins, and emits a link for each source line on the path.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "analysis/slice/chain.h"
#include "analysis/slice/operand_ranking.h"
#include "replayer/expression/signature.h"

namespace cudarr::chain {

// Without line information each instruction is a line of its own.
bool are_on_same_line(const Site& one, const Site& other);

class ChainBuilder {
 public:
  // `cursor` is positioned at `start.step_position`, or at the same step of a rerun that has more history.
  ChainBuilder(const ChainStart& start, const Cursor& cursor)
      : trace_(cursor.trace()),
        start_(start),
        cursor_(cursor),
        graph_(trace_, cursor.position().warp, start.passing_lanes, start.max_lookups),
        ranker_(graph_) {}

  Result<Chain> build_for_register(Register reg, unsigned width);
  Result<Chain> build_for_memory(MemoryLocation location, unsigned size, unsigned bank);
  Result<Chain> build_for_address(const Access& access);
  Result<Chain> build_for_nan(const Access& access);
  Result<Chain> build_for_decision();

 private:
  struct EmittedLink {
    size_t link_index = 0;
    Site site;
    bool is_link_root = false;
    std::set<StepPosition> earlier_positions;  // At which the instruction ran before `site`.
    StepPosition earliest_position;
    TypedValue earliest_result;                           // Its result at `earliest_position`.
    std::set<std::pair<WarpId, unsigned>> other_threads;  // Those that ran it, but not provably before.

    bool has_repeats() const { return !earlier_positions.empty() || !other_threads.empty(); }
  };
  using OperationKey = std::tuple<const Code*, InstructionIndex, Op, unsigned, std::string_view>;
  static OperationKey get_operation_key(const ValueRef& input) {
    return {input->site->code, input->site->instruction, input->op, input.bits, input->name};
  }

  // chain_builder.cpp
  Link& current_link() { return chain_.links.back(); }
  void begin_link(LinkKind kind, const std::optional<Site>& site);
  Result<const HostView*> get_host_view(WarpId id);
  Result<> set_constraints(SliceCandidate& candidate, MemoryLocation location, unsigned size);
  void add_bounds_check();
  Result<> follow_candidates();
  Result<Chain> finish();
  bool fold_repetition(const SliceCandidate& candidate);
  Result<> emit_link(const SliceCandidate& candidate);
  std::vector<Decision> find_flag_conditions(const ExpressionNode& test);
  void add_choices(std::span<const Decision> choices, unsigned side_depth, Consequence consequence);
  void emit_comparison(const SliceCandidate& candidate);

  // origin_links.cpp
  OriginValue classify_origin(const SliceCandidate& candidate, const HostView& view);
  std::string get_parameter_name(
      const ExpressionNode& argument);  // Empty if it is not known, or the node is only a part of one.
  const std::vector<DeclaredParameter>& get_parameters(const Site& site);
  void emit_argument(const SliceCandidate& candidate, const HostView& view);
  void emit_unknown(const SliceCandidate& candidate, const HostView& view);
  void emit_load(const SliceCandidate& candidate, const HostView& view);
  void emit_provenance(const SliceCandidate& candidate, const HostView& view);
  void add_free(const SliceCandidate& candidate, const HostView& view);
  void add_open_end(WarpId warp);

  // arithmetic_links.cpp
  TypedValue get_value(const SliceCandidate& candidate) const;
  NamedValue get_named_value(const SliceCandidate& candidate);
  std::vector<SliceCandidate> get_significant_operands(const SliceCandidate& candidate);
  bool is_valid_equation(const SliceCandidate& candidate);
  bool is_inlined(const SliceCandidate& candidate, const Site& site);
  std::optional<SliceCandidate> find_sole_operand(const SliceCandidate& candidate);
  void emit_arithmetic(const SliceCandidate& candidate);
  bool emit_long_sum(const SliceCandidate& candidate);
  void emit_opaque(const SliceCandidate& candidate);
  ExpressionTree build_expression(const SliceCandidate& candidate);
  ExpressionTree build_operand(const SliceCandidate& candidate);

  const Trace& trace_;
  const ChainStart& start_;
  const Cursor& cursor_;
  Graph graph_;
  OperandRanker ranker_;
  std::map<std::pair<RunId, std::optional<LaunchId>>, HostView> hosts_;
  std::map<KernelId, std::vector<DeclaredParameter>> parameters_;
  Chain chain_;
  std::vector<SliceCandidate> next_candidates_;  // The successors of the current link, the most important first.
  std::set<const ExpressionNode*> visited_;
  std::map<const ExpressionNode*, size_t>
      further_test_counts_;  // For a condition that chose a value: how many more did so on its line.
  std::map<OperationKey, EmittedLink> emitted_;
  std::optional<Site> site_;    // The site of the current link.
  size_t operation_count_ = 0;  // In the current link's expression.
};

}  // namespace cudarr::chain
