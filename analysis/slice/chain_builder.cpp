#include "analysis/slice/chain_builder.h"

#include <algorithm>
#include <cstring>

#include "analysis/slice/numbers.h"
#include "replayer/memory/memory.h"
#include "replayer/source_location.h"
#include "sass/target/abi.h"
#include "sass/target/target.h"

namespace cudarr::chain {
namespace {

constexpr size_t kMaxLinks = 200;
constexpr unsigned kMaxSideDepth = 3;
constexpr size_t kMaxChoices = 3;

bool has_writer_details(const Link& link) {
  const auto* memory = std::get_if<MemoryOrigin>(&link.statement);
  return memory != nullptr && (memory->writer || !memory->provenance.caveats.empty());
}

size_t get_link_size(const Link& link) {
  return link.kind == LinkKind::kSymptom ? 0 : has_writer_details(link) ? 2 : 1;
}

// A rerun numbers its launches as the first run did, so launches of different runs compare too.
bool runs_before(const Trace& trace, StepPosition one, StepPosition other) {
  const auto &launch = trace.warp(one.warp).launch, &other_launch = trace.warp(other.warp).launch;
  if (launch && other_launch && launch != other_launch) return launch < other_launch;
  return trace.happens_before(one, other).value_or(false);
}

// From least to most relevant: asides from the end, plain steps from the middle, then origins and findings from the
// end. The first link is in every summary.
void rank_links(std::span<Link> links) {
  size_t remaining_size = 0;
  for (const Link& link : links) remaining_size += get_link_size(link);
  for (const LinkKind kind : {LinkKind::kSidePath, LinkKind::kStep, LinkKind::kOrigin, LinkKind::kFinding}) {
    while (true) {
      std::vector<size_t> candidates;
      for (size_t i = 1; i < links.size(); ++i)
        if (links[i].kind == kind && links[i].rank == 0) candidates.push_back(i);
      if (candidates.empty()) break;
      // A link that leads to another thread is needed to understand those after it.
      const auto crosses_threads = [&](size_t i) { return kind == LinkKind::kStep && has_writer_details(links[i]); };
      if (!std::ranges::all_of(candidates, crosses_threads)) std::erase_if(candidates, crosses_threads);
      Link& link = links[kind == LinkKind::kStep ? candidates[candidates.size() / 2] : candidates.back()];
      link.rank = remaining_size;
      link.counts_if_omitted = kind != LinkKind::kSidePath;
      remaining_size -= get_link_size(link);
    }
  }
}

}  // namespace

bool are_on_same_line(const Site& one, const Site& other) {
  if (one.step_position.warp != other.step_position.warp) return false;
  const SourceLine line = get_user_line(*one.code, one.instruction);
  return line.file.empty() ? one.step_position == other.step_position
                           : line.is_same_line(get_user_line(*other.code, other.instruction));
}

Result<Chain> ChainBuilder::build_for_register(Register reg, unsigned width) {
  SliceCandidate candidate{graph_.read(cursor_, reg, start_.lane), start_.type};
  if (width == 2) candidate.input = graph_.make_pair(candidate.input, graph_.read(cursor_, reg + 1, start_.lane));
  if (width == 1 && candidate.type == ValueType::kUnknown)
    candidate.type = infer_type_from_use(cursor_, reg, start_.lane);
  if (candidate.input.bits == 1)
    candidate.consequence = candidate.input.number == 0 ? Consequence::kIsFalse : Consequence::kIsTrue;
  CUDARR_TRY(view, get_host_view(cursor_.position().warp));
  if (candidate.type == ValueType::kAddress) ranker_.find_base(candidate.input, *view);
  next_candidates_.push_back(ranker_.simplify(candidate));
  return finish();
}

Result<Chain> ChainBuilder::build_for_memory(MemoryLocation location, unsigned size, unsigned bank) {
  location = make_memory_location(location.space, location.address.value, cursor_.warp().windows);
  CUDARR_TRY(memory, read_memory(trace_, cursor_.position(), start_.lane, location, size, bank));
  std::optional<uint64_t> number;
  if (!memory.bytes.empty()) std::memcpy(&number.emplace(0), memory.bytes.data(), size);
  next_candidates_.push_back(
      ranker_.simplify({graph_.lift_memory(cursor_, start_.lane, location, bank, size, number), start_.type}));
  CUDARR_TRY(chain, finish());
  if (number && memory.assumed && !chain.links.empty()) chain.links.front().is_value_assumed = true;
  return std::move(chain);
}

Result<Chain> ChainBuilder::build_for_address(const Access& access) {
  CUDARR_TRY(start_cursor, Cursor::open(trace_, start_.step_position));
  const auto reported = locate_access(access, start_cursor.registers(), start_.lane, start_cursor.warp().windows);
  const auto location = locate_access(access, cursor_.registers(), start_.lane, cursor_.warp().windows);
  if (!reported && trace_.has_loss(LossKind::kMemoryNotDumped)) {
    // The value is unknown, but the steps still show from which load it came.
    next_candidates_.push_back(
        ranker_.simplify({graph_.lift_address(cursor_, access, start_.lane), ValueType::kAddress}));
    return finish();
  }
  if (!reported || !location) return Chain{};
  SliceCandidate candidate{graph_.lift_address(cursor_, access, start_.lane), ValueType::kAddress};
  CUDARR_CHECK(set_constraints(candidate, *location, access.size));
  if (chain_.base) chain_.base = reported->address - (location->address - *chain_.base);
  begin_link(LinkKind::kSymptom, get_site(cursor_, start_.lane));
  current_link().statement = FaultingAddress{reported->address};
  next_candidates_.push_back(ranker_.simplify(candidate));
  CUDARR_CHECK(follow_candidates());
  if (candidate.limit && !std::ranges::contains(chain_.links, LinkKind::kFinding, &Link::kind)) add_bounds_check();
  return finish();
}

Result<Chain> ChainBuilder::build_for_nan(const Access& access) {
  const unsigned words = access.stored ? std::max(access.size / 4, 1) : 0;
  const auto word = [&](unsigned index) { return graph_.read(cursor_, *access.stored + index, start_.lane); };
  std::vector<SliceCandidate> values;
  for (unsigned index = 0; index < words; ++index) {
    values.push_back({word(index)});
    if (index % 2 == 1 && values.back().input->op == Op::kHighHalf)
      values.back() = {graph_.make_pair(word(index - 1), word(index))};
  }
  // The type comes from the value's producer, or else from the size of the store.
  for (const ValueType guess :
       {ValueType::kUnknown, access.size == 2 ? ValueType::kHalf : ValueType::kFloat, ValueType::kBfloat16}) {
    for (const SliceCandidate& value : values) {
      const SliceCandidate candidate = ranker_.simplify({value.input, guess});
      if (classify(candidate.input, candidate.type) != FloatClass::kNan) continue;
      begin_link(LinkKind::kSymptom, get_site(cursor_, start_.lane));
      current_link().statement = NanStore{};
      next_candidates_.push_back(candidate);
      return finish();
    }
  }
  return finish();
}

Result<Chain> ChainBuilder::build_for_decision() {
  const std::vector<Decision> decisions = graph_.find_decisions(cursor_, start_.lane);
  if (decisions.empty())
    add_open_end(cursor_.position().warp);
  else
    next_candidates_.push_back({decisions.front().condition});
  return finish();
}

Result<const HostView*> ChainBuilder::get_host_view(WarpId id) {
  const Warp& warp = trace_.warp(id);
  const auto key = std::pair(warp.run, warp.launch);
  if (!hosts_.contains(key)) {
    CUDARR_TRY(view, HostView::create(trace_, warp.run, warp.launch));
    hosts_.emplace(key, view);
  }
  return &hosts_.at(key);
}

// Sets the limit or the alignment that the access of `size` bytes at `location` violated.
Result<> ChainBuilder::set_constraints(SliceCandidate& candidate, MemoryLocation location, unsigned size) {
  CUDARR_TRY(view, get_host_view(cursor_.position().warp));
  CUDARR_TRY(stopped, trace_.find_stopped_warp(start_.step_position.warp));
  const DeviceAddress address = location.address;
  if (location.space == Space::kShared && stopped != nullptr) {
    if (get_shared_offset(address) + size > stopped->shared_size)
      candidate.limit = std::max<int64_t>(
          int64_t{stopped->shared_size} - get_target(cursor_.code().architecture).reserved_shared_size, 1);
  } else if (const auto base = ranker_.find_base(candidate.input, *view)) {
    chain_.base = DeviceAddress(*base->pointer.number);
    if (const AllocationLifetime* lifetime = view->find_live_allocation(*chain_.base)) {
      const Allocation& allocation = lifetime->allocation;
      if (address - allocation.address >= allocation.size)
        candidate.limit = allocation.size - (*chain_.base - allocation.address);
    }
  }
  if (!candidate.limit && size != 0 && address.value % size != 0) candidate.alignment = size;
  return {};
}

// A test that the index passed shows which bound the program assumed.
void ChainBuilder::add_bounds_check() {
  const std::vector<Decision> decisions = graph_.find_decisions(cursor_, start_.lane);
  for (const Decision& decision : decisions) {
    const ExpressionNode& test = *decision.condition;
    if (test.op == Op::kCompare && std::ranges::any_of(test.operands, [&](const ValueRef& operand) {
          return visited_.contains(&*operand) && has_equation(*operand);
        }))
      return next_candidates_.push_back(
          {.input = decision.condition, .side_depth = 1, .consequence = Consequence::kPassedBoundsCheck});
  }
  const Code& code = cursor_.code();
  const Site site = get_site(cursor_, start_.lane);
  const auto tests = [](const Instruction& each) { return each.guard || each.flow == Flow::kCall; };
  if (!decisions.empty() || site.instruction < code.entry ||
      code[site.instruction].function != code[code.entry].function ||
      std::ranges::any_of(std::span(code.instructions).subspan(code.entry.value, site.instruction - code.entry + 1),
                          tests))
    return;
  begin_link(LinkKind::kSidePath, site);
  current_link().statement = UnguardedAccess{};
}

Result<> ChainBuilder::follow_candidates() {
  std::vector<SliceCandidate> open;
  while (true) {
    std::ranges::stable_sort(next_candidates_, {}, &SliceCandidate::side_depth);
    open.insert(open.end(), next_candidates_.rbegin(), next_candidates_.rend());
    next_candidates_.clear();
    if (open.empty() || chain_.links.size() >= kMaxLinks) break;
    const SliceCandidate candidate = open.back();
    open.pop_back();
    if (candidate.side_depth > kMaxSideDepth || !visited_.insert(&*candidate.input).second ||
        fold_repetition(candidate))
      continue;
    const size_t links = chain_.links.size();
    CUDARR_CHECK(emit_link(candidate));
    for (SliceCandidate& further : next_candidates_)
      if (candidate.side_depth > 0 && chain_.links.size() > links)
        further.side_depth = std::max(further.side_depth, candidate.side_depth + 1);
  }
  chain_.omitted_count += open.size();
  return graph_.get_status();
}

Result<Chain> ChainBuilder::finish() {
  CUDARR_CHECK(follow_candidates());
  for (const auto& [key, emitted] : emitted_) {
    if (emitted.has_repeats())
      chain_.links[emitted.link_index].repetitions = {emitted.earlier_positions.size(), emitted.earliest_result,
                                                      emitted.other_threads.size()};
  }
  rank_links(chain_.links);
  return std::move(chain_);
}

// An instruction that already has a link, and recurs in a loop or recursion, is only counted.
bool ChainBuilder::fold_repetition(const SliceCandidate& candidate) {
  const ExpressionNode& node = *candidate.input;
  const auto found = node.site ? emitted_.find(get_operation_key(candidate.input)) : emitted_.end();
  if (found == emitted_.end() || OperandRanker::detect_finding(candidate)) return false;
  EmittedLink& emitted = found->second;
  const Site& site = *node.site;
  const bool is_earlier = runs_before(trace_, site.step_position, emitted.site.step_position);
  const bool in_other_thread =
      !is_earlier && (site.step_position.warp != emitted.site.step_position.warp || site.lane != emitted.site.lane);
  // One execution can give several nodes, such as the words of a vector load. Those are not repetitions.
  if (!is_earlier && !in_other_thread) return false;
  if (!emitted.is_link_root && std::ranges::none_of(emitted_, [&](const auto& other) {
        return other.second.link_index == emitted.link_index && other.second.has_repeats();
      }))
    return false;
  if (emitted.is_link_root && in_other_thread) emitted.other_threads.emplace(site.step_position.warp, site.lane);
  if (emitted.is_link_root && is_earlier) {
    if (emitted.earlier_positions.empty() || runs_before(trace_, site.step_position, emitted.earliest_position)) {
      emitted.earliest_position = site.step_position;
      emitted.earliest_result = get_value(candidate);
    }
    emitted.earlier_positions.insert(site.step_position);
  }
  if (node.op == Op::kLoad && node.address) {
    const auto& value = graph_.find_stored_value(candidate.input).value;
    if (const auto view = get_host_view(node.site->step_position.warp)) ranker_.find_base(*node.address, **view);
    SliceCandidate earlier = candidate;
    earlier.input = value.value_or(candidate.input);
    next_candidates_.push_back(ranker_.simplify(
        value ? earlier
              : SliceCandidate{*node.address, ValueType::kAddress, true, std::max(candidate.side_depth, 1U)}));
  }
  for (const SliceCandidate& operand : ranker_.get_operands(candidate))
    if (operand.is_relevant) next_candidates_.push_back(operand);
  return true;
}

void ChainBuilder::begin_link(LinkKind kind, const std::optional<Site>& site) {
  const Warp& warp = trace_.warp(site ? site->step_position.warp : cursor_.position().warp);
  site_ = site;
  operation_count_ = 0;
  if (!site) return chain_.links.push_back({.kind = kind, .kernel = warp.kernel, .launch = warp.launch});
  chain_.links.push_back(make_step_link(kind, warp, *site->code, site->instruction));
  current_link().step_position = site->step_position;
  current_link().lane = site->lane;
}

Result<> ChainBuilder::emit_link(const SliceCandidate& candidate) {
  const ExpressionNode& node = *candidate.input;
  if (node.op == Op::kConditions) {
    for (const ValueRef& condition : node.operands)
      next_candidates_.push_back(
          {.input = condition, .side_depth = candidate.side_depth, .consequence = candidate.consequence});
    return {};
  }
  if (const std::vector<Decision> choices = find_flag_conditions(node); !choices.empty()) {
    add_choices(choices, candidate.side_depth, candidate.consequence);
    return {};
  }
  if (const auto operand = find_sole_operand(candidate)) {
    next_candidates_.push_back(*operand);
    return {};
  }
  const bool origin = is_origin(node.op);
  begin_link(candidate.side_depth > 0 ? LinkKind::kSidePath : origin ? LinkKind::kOrigin : LinkKind::kStep, node.site);
  if (node.site) {
    EmittedLink& emitted = emitted_[get_operation_key(candidate.input)];
    if (!emitted.has_repeats()) emitted = {chain_.links.size() - 1, *node.site, true};
  }
  CUDARR_TRY(view, get_host_view(node.site ? node.site->step_position.warp
                                           : node.truncated_warp.value_or(cursor_.position().warp)));
  switch (node.op) {
    case Op::kConstant:
      current_link().statement = ConstantOrigin{classify_origin(candidate, *view)};
      break;
    case Op::kBuiltin:
      current_link().statement = BuiltinOrigin{classify_origin(candidate, *view), {node.name, node.is_stack_top}};
      break;
    case Op::kUnknown:
      emit_unknown(candidate, *view);
      break;
    case Op::kArgument:
      emit_argument(candidate, *view);
      break;
    case Op::kLoad:
      emit_load(candidate, *view);
      break;
    case Op::kShuffle:
      current_link().statement = ShuffleResult{classify_origin(candidate, *view), node.source_lane};
      next_candidates_ = ranker_.get_operands(candidate);
      break;
    case Op::kCompare:
      emit_comparison(candidate);
      break;
    default:
      emit_arithmetic(candidate);
  }
  if (origin && next_candidates_.empty()) add_free(candidate, *view);
  // The condition that selected a constant is its only cause, so it is on the main path.
  if (candidate.side_depth == 0 && candidate.input.bits != 1)
    add_choices(graph_.find_choices(candidate.input), node.op == Op::kConstant ? 0 : 1, Consequence::kValueSelected);
  return {};
}

// The compiler keeps a condition in a register as a constant, ORs such flags, and tests them against 0. Without line
// information that test is uninformative, so this returns the conditions that set the flag.
std::vector<Decision> ChainBuilder::find_flag_conditions(const ExpressionNode& test) {
  if (test.op != Op::kCompare || !test.operands[1].is(0) || !test.site ||
      !get_user_line(*test.site->code, test.site->instruction).file.empty())
    return {};
  ValueRef flag = test.operands[0];
  while (flag->op == Op::kBitwiseOr && flag.number == 1)
    flag = ValueRef(flag->operands[flag->operands[0].number == 1 ? 0 : 1]);
  const bool is_flag = flag->op == Op::kConstant && flag.number <= 1 && flag.number == test.operands[0].number;
  return is_flag ? graph_.find_choices(flag) : std::vector<Decision>();
}

// Tests on one line, as in a loop, share one link.
void ChainBuilder::add_choices(std::span<const Decision> choices, unsigned side_depth, Consequence consequence) {
  std::vector<Decision> distinct;
  for (const Decision& choice : choices) {
    const auto on_same_line = std::ranges::find_if(distinct, [&](const Decision& emitted) {
      const auto &one = emitted.condition->site, &other = choice.condition->site;
      return one && other && are_on_same_line(*one, *other);
    });
    if (on_same_line != distinct.end())
      further_test_counts_[&*on_same_line->condition] += same(on_same_line->condition, choice.condition) ? 0 : 1;
    else if (distinct.size() < kMaxChoices)
      distinct.push_back(choice);
  }
  for (const Decision& choice : distinct)
    next_candidates_.push_back({.input = choice.condition, .side_depth = side_depth, .consequence = consequence});
}

void ChainBuilder::emit_comparison(const SliceCandidate& candidate) {
  std::vector<SliceCandidate> sides = ranker_.get_operands(candidate);
  // The relation was evaluated in the comparison's type, whatever type made the operand.
  const auto get_side = [&](size_t index) {
    SliceCandidate side = sides[index];
    const ExpressionNode& test = *candidate.input;
    if (test.operand_type != ValueType::kUnknown && side.type != ValueType::kAddress &&
        side.input.bits == test.operands[index].bits)
      side.type = test.operand_type;
    return get_named_value(side);
  };
  current_link().statement = Comparison{candidate.consequence, get_side(0), get_side(1),
                                        evaluate_relation(*candidate.input), further_test_counts_[&*candidate.input]};
  for (SliceCandidate& side : sides) {
    if (!side.is_relevant) side.side_depth = candidate.side_depth + 1;
    if (side.input->op == Op::kBuiltin || (side.input->op == Op::kConstant && !side.is_relevant)) continue;
    next_candidates_.push_back(side);
  }
}

}  // namespace cudarr::chain
