#include "analysis/slice/graph.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "analysis/host/reruns.h"
#include "common/format.h"
#include "replayer/memory/memory.h"
#include "sass/target/target.h"

namespace cudarr::chain {
namespace {

constexpr uint64_t kStepsBetweenCheckpoints = 64;
constexpr size_t kMaxCheckpoints = 512;

uint64_t truncate_to_width(uint64_t number, unsigned bits) {
  return bits == 64 ? number : static_cast<uint32_t>(number);
}

// A word that the driver stores in constant bank 0 before the parameters. A dimension is named only if `number` equals
// it.
Symbol name_driver_constant(const Warp& warp, const Code& code, uint64_t offset, std::optional<uint64_t> number) {
  Symbol symbol{format_text("c[0x0][{:#x}]", offset)};
  const auto& offsets = get_target(code.architecture).launch_constants;
  if (!offsets) return symbol;
  const auto match_dimensions = [&](std::string_view variable, uint64_t first_offset, Dim3 dimensions) {
    const std::array extents = {dimensions.x, dimensions.y, dimensions.z};
    const uint64_t axis = (offset / 4) - (first_offset / 4);
    if (axis < extents.size() && number == extents[axis])
      symbol.identifier = format_text("{}.{}", variable, "xyz"[axis]);
  };
  match_dimensions("blockDim", offsets->block_size, warp.block_size);
  match_dimensions("gridDim", offsets->grid_size, warp.grid_size);
  symbol.is_stack_top = offset == offsets->stack_top;
  return symbol;
}

}  // namespace

const ExpressionNode& ValueRef::operator*() const {
  Cell* cell = cell_;
  for (; cell->node == nullptr; cell = cell->alias)
    if (cell->alias == nullptr) cell->alias = cell->find().cell_;
  cell_->node = cell->node;
  return *cell->node;
}

bool ValueRef::is_immediate() const {
  return cell_->node != nullptr && cell_->node->op == Op::kConstant && !cell_->node->site;
}

bool has_equation(const ExpressionNode& node) {
  constexpr std::array kArithmeticOps = {Op::kAdd,    Op::kMultiply,  Op::kNegate,     Op::kExtend,
                                         Op::kDivide, Op::kRemainder, Op::kShiftRight, Op::kLowHalf};
  return (is_formula(node.op) || std::ranges::contains(kArithmeticOps, node.op)) &&
         std::ranges::all_of(node.operands, [](const ValueRef& operand) { return operand.number.has_value(); });
}

Site get_site(const Cursor& cursor, unsigned lane) {
  if (!cursor.at_end()) return {cursor.position(), lane, &cursor.code(), cursor.step().instruction};
  const auto next = cursor.find_next_instruction(lane).value_or(std::nullopt);
  return {cursor.position(), lane, &cursor.code(), next.value_or(cursor.code().entry)};
}

std::optional<Cursor> Graph::open_cursor(StepPosition step_position) {
  const StepPosition checkpoint{step_position.warp,
                                step_position.step - (step_position.step.value % kStepsBetweenCheckpoints)};
  if (!checkpoints_.contains(checkpoint)) {
    if (checkpoints_.size() > kMaxCheckpoints) checkpoints_.clear();
    const uint64_t prefetch_step_count = std::min(checkpoint.step.value, 16 * kStepsBetweenCheckpoints);
    auto scan_cursor = take_value(Cursor::open(trace_, {step_position.warp, checkpoint.step - prefetch_step_count}));
    for (bool more = scan_cursor.has_value(); more;) {
      checkpoints_.emplace(scan_cursor->position(), *scan_cursor);
      more = scan_cursor->position() < checkpoint &&
             scan_cursor->seek(scan_cursor->position().step + kStepsBetweenCheckpoints);
    }
  }
  const auto found = checkpoints_.find(checkpoint);
  if (found == checkpoints_.end()) return take_value(Cursor::open(trace_, step_position));
  Cursor cursor = found->second;
  return take_value(cursor.seek(step_position.step).transform([&] { return std::move(cursor); }));
}

std::optional<Site> Graph::find_site(StepPosition step_position, unsigned lane) {
  return open_cursor(step_position).transform([&](const Cursor& at) { return get_site(at, lane); });
}

ValueRef Graph::make_lazy(unsigned bits, std::optional<uint64_t> number, std::function<ValueRef()> find) {
  ValueRef input;
  input.bits = bits;
  if (number) input.number = truncate_to_width(*number, bits);
  input.cell_ = &cells_.emplace_back(ValueRef::Cell{.find = std::move(find)});
  return input;
}

ValueRef Graph::make(ExpressionNode node, unsigned bits, std::optional<uint64_t> number) {
  ValueRef input = make_lazy(bits, number, {});
  input.cell_->node = &nodes_.emplace_back(std::move(node));
  return input;
}

ValueRef Graph::attach_choice(const ValueRef& value, Decision choice) {
  ValueRef input = value;
  input.cell_ = &cells_.emplace_back(ValueRef::Cell{.alias = value.cell_, .choice = &choices_.emplace_back(choice)});
  return input;
}

ValueRef Graph::make_immediate(uint64_t number, unsigned bits) { return make({Op::kConstant}, bits, number); }

ValueRef Graph::make_unknown(UnknownValueReason reason, Register reg) {
  return make({.op = Op::kUnknown, .reason = reason, .unwritten_register = reg}, 32, std::nullopt);
}

ValueRef Graph::make_sum(const std::optional<Site>& site, unsigned bits, std::vector<ValueRef> operands) {
  std::erase_if(operands, [](const ValueRef& operand) { return operand.is(0); });
  if (operands.size() < 2) return operands.empty() ? make_immediate(0, bits) : operands.front();
  std::optional<uint64_t> total = 0;
  for (const ValueRef& operand : operands)
    total = total && operand.number ? std::optional(*total + *operand.number) : std::nullopt;
  return make({Op::kAdd, std::move(operands), site}, bits, total);
}

ValueRef Graph::make_product(const std::optional<Site>& site, const ValueRef& left, const ValueRef& right) {
  if (left.is(0) || right.is(1)) return left;
  if (right.is(0) || left.is(1)) return right;
  const auto number = left.number && right.number ? std::optional(*left.number * *right.number) : std::nullopt;
  return make({Op::kMultiply, {left, right}, site}, left.bits, number);
}

ValueRef Graph::make_negation(const std::optional<Site>& site, const ValueRef& operand) {
  if (operand.is_immediate()) return make_immediate(-*operand.number, operand.bits);
  return make({Op::kNegate, {operand}, site}, operand.bits, operand.number.transform(std::negate()));
}

ValueRef Graph::make_extension(const std::optional<Site>& site, const ValueRef& operand, ValueType type) {
  std::optional<uint64_t> number = operand.number;
  if (number && type == ValueType::kSigned) number = operand.as_signed();
  if (operand.is_immediate()) return make_immediate(*number, 64);
  ValueRef extended = make({Op::kExtend, {operand}, site, type}, 64, number);
  extended.passing_lane_range = operand.passing_lane_range;
  return extended;
}

ValueRef Graph::make_sign(const std::optional<Site>& site, const ValueRef& operand) {
  return make({Op::kSign, {operand}, site, ValueType::kSigned}, 32,
              operand.number ? std::optional<uint64_t>(operand.as_signed() >> 31) : std::nullopt);
}

ValueRef Graph::make_pair(const ValueRef& low, const ValueRef& high) {
  const auto number = low.number && high.number ? std::optional(*high.number << 32 | *low.number) : std::nullopt;
  if (low.is_immediate() && high.is_immediate()) return make_immediate(*number, 64);
  ValueRef wide_value = make_lazy(64, number, [=, this] {
    const auto key = std::pair(&*low, &*high);
    if (!pairs_.contains(key)) pairs_.emplace(key, join(*this, low, high, number));
    return pairs_.at(key);
  });
  wide_value.passing_lane_range = low.passing_lane_range;
  wide_value.cell_->low_half = low.cell_;
  return wide_value;
}

ValueRef Graph::collapse_division(const ValueRef& input) {
  if (!divisions_.contains(&*input)) divisions_.emplace(&*input, find_division(*this, input).value_or(input));
  ValueRef result = input;
  if (!same(input, divisions_.at(&*input))) result.cell_ = divisions_.at(&*input).cell_;
  return result;
}

ValueRef Graph::read(const Cursor& cursor, Register reg, unsigned lane) {
  const StepPosition step_position = cursor.position();
  ValueRef input = make_lazy(reg.kind >= RegisterKind::kPredicate ? 1 : 32, cursor.registers().read(reg, lane),
                             [=, this] { return find_definition(step_position, reg, lane); });
  input.cell_->use = {step_position, reg, lane};
  if (step_position.warp != warp_ || cursor.at_end()) return input;
  const LaneValues& values = cursor.registers()[reg];
  for (const unsigned peer : passing_lanes_& values.known & cursor.step().executed) {
    const auto value = static_cast<int32_t>(values.lanes[peer]);
    const auto [minimum, maximum] = input.passing_lane_range.value_or(std::pair(value, value));
    input.passing_lane_range = std::pair(std::min(minimum, value), std::max(maximum, value));
  }
  return input;
}

ValueRef Graph::find_definition(StepPosition before, Register reg, unsigned lane) {
  const auto edge = [&](StepPosition step_position, UnknownValueReason reason) {
    return boundary_values_.try_emplace({step_position, reg, lane}, make_unknown(reason, reg)).first->second;
  };
  while (lookups_left_ > 0) {
    --lookups_left_;
    const auto found = take_value(find_last_definition(trace_, before, reg, lane)).value_or(std::nullopt);
    if (!found || (found->patch && found->step.value == 0)) break;
    const StepPosition step_position{before.warp, found->step};
    if (!found->patch) return lift_step(step_position, reg, lane);
    if (found->patch == PatchReason::kDriverRoutine) return edge(step_position, UnknownValueReason::kDriverRoutine);
    if (found->patch == PatchReason::kMissingSteps) return edge(step_position, UnknownValueReason::kMissingSteps);
    // Any other patch only supplies a value that an earlier step computed.
    before.step = found->step - 1;
    const auto cursor = this->open_cursor(before);
    if (cursor && std::ranges::contains(cursor->instruction().writes, reg) &&
        get_changed_lanes(cursor->step(), reg).has(lane))
      return lift_step(before, reg, lane);
  }
  if (lookups_left_ == 0) return make_unknown(UnknownValueReason::kLookupLimit);
  const StepPosition start{before.warp, WarpStep(0)};
  if (trace_.warp(before.warp).from_entry) return edge(start, UnknownValueReason::kNeverWritten);
  const ExpressionNode lost{
      .op = Op::kUnknown, .reason = UnknownValueReason::kBeforeHistory, .truncated_warp = before.warp};
  return boundary_values_.try_emplace({start, reg, lane}, make(lost, 32, std::nullopt)).first->second;
}

ValueRef Graph::lift_step(StepPosition step_position, Register reg, unsigned lane) {
  const auto key = std::tuple(step_position, reg, lane);
  if (const auto found = definitions_.find(key); found != definitions_.end()) return found->second;
  const auto cursor = this->open_cursor(step_position);
  if (!cursor || cursor->step().executed.empty()) return make_unknown(UnknownValueReason::kUnreadableStep);
  // Other lanes may have set a uniform register for this one.
  const LaneMask executed = cursor->step().executed;
  if (!executed.has(lane)) lane = executed.lowest();
  const auto result = lift_routine_result(*this, *cursor, reg, lane);
  return definitions_.emplace(key, result ? *result : lift(*this, *cursor, reg, lane)).first->second;
}

ValueRef Graph::lift_address(const Cursor& cursor, const Access& access, unsigned lane) {
  const Site site = get_site(cursor, lane);
  const unsigned bits = access.wide_base || access.wide_uniform ? 64 : 32;
  const auto part = [&](std::optional<Register> reg, bool wide) {
    if (!reg) return make_immediate(0, bits);
    const ValueRef low = read(cursor, *reg, lane);
    if (wide) return make_pair(low, read(cursor, *reg + 1, lane));
    return bits == 64 ? make_extension(site, low, ValueType::kUnsigned) : low;
  };
  return make_sum(site, bits,
                  {make_product(site, part(access.base, access.wide_base), make_immediate(access.scale, bits)),
                   part(access.uniform, access.wide_uniform), make_immediate(access.offset, bits)});
}

ValueRef Graph::lift_load(const Cursor& cursor, const Access& access, unsigned lane, unsigned word,
                          std::optional<uint64_t> number) {
  const Site site = get_site(cursor, lane);
  const auto loaded = cursor.get_lane_access(access, lane);
  if (!loaded)
    return make({.op = Op::kUnknown, .site = site, .reason = UnknownValueReason::kUnrecordedAddress}, 32, number);
  ExpressionNode node{.op = Op::kLoad, .site = site, .size = std::min<unsigned>(access.size, 4)};
  node.location = {loaded->location.space, loaded->location.address + (4 * word)};
  node.address = lift_address(cursor, access, lane);
  node.address = make_sum(site, node.address->bits, {*node.address, make_immediate(4 * word, node.address->bits)});
  if (access.space == Space::kConstant) return load_constant(access.bank, std::move(node), number);
  const ValueRef load = make(std::move(node), 32, number);
  if (load->location.space != Space::kLocal || !number) return load;
  const auto& spilled = find_stored_value(load).value;
  return spilled && spilled->number == number ? *spilled : load;
}

ValueRef Graph::lift_memory(const Cursor& cursor, unsigned lane, MemoryLocation location, unsigned bank, unsigned size,
                            std::optional<uint64_t> number) {
  const ExpressionNode node{.op = Op::kLoad, .site = get_site(cursor, lane), .location = location, .size = size};
  if (location.space == Space::kConstant) return load_constant(bank, node, number);
  return make(node, size == 8 ? 64 : 32, number);
}

const StoredValue& Graph::find_stored_value(const ValueRef& load) {
  const auto [entry, is_inserted] = stored_.try_emplace(&*load);
  StoredValue& stored = entry->second;
  if (!is_inserted) return stored;
  const Site& site = *load->site;
  const Instruction& instruction = (*site.code)[site.instruction];
  const bool atomic = std::ranges::contains(instruction.accesses, AccessKind::kAtomic, &Access::kind);
  const bool contended = load->address && (atomic || instruction.has_modifier("STRONG"));
  stored.provenance = take_value(find_provenance(trace_, {site.step_position, site.lane, load->location, load->size,
                                                          load.number, contended}))
                          .value_or(Provenance{});
  const auto& write = stored.provenance.write;
  const auto step_position =
      write ? take_value(find_position_with_full_history(trace_, write->position, write->lane)) : std::nullopt;
  const auto store = step_position ? open_cursor(*step_position) : std::nullopt;
  if (!store) return stored;
  stored.site = get_site(*store, write->lane);
  if (write->literal) {
    ValueRef literal = make({.op = Op::kConstant, .site = stored.site}, load.bits, write->value);
    const std::vector<Decision> path_decisions = find_decisions(*store, write->lane);
    stored.value = path_decisions.empty() ? literal : attach_choice(literal, path_decisions.front());
  } else if (write->source) {
    stored.value = read(*store, *write->source, write->lane);
    if (load.bits == 64) stored.value = make_pair(*stored.value, read(*store, *write->source + 1, write->lane));
  }
  return stored;
}

ValueRef Graph::load_constant(unsigned bank, ExpressionNode node, std::optional<uint64_t> number) {
  const Site site = *node.site;
  const unsigned bits = node.size == 8 ? 64 : 32;
  const uint64_t offset = node.location.address.value;
  if (!number) {
    const auto memory = take_value(read_memory(trace_, site.step_position, site.lane, node.location, node.size, bank));
    if (memory && !memory->bytes.empty()) std::memcpy(&number.emplace(0), memory->bytes.data(), memory->bytes.size());
  }
  const Warp& warp = trace_.warp(site.step_position.warp);
  const uint32_t first_parameter = trace_.kernel(warp.kernel).layout.parameter_base;
  if (bank == 0 && offset >= first_parameter) {
    node.op = Op::kArgument;
    node.location.address = DeviceAddress(offset - first_parameter);
  } else if (bank == 0) {
    node.op = Op::kBuiltin;
    const Symbol symbol = name_driver_constant(warp, *site.code, offset, number);
    node.name = symbol.identifier;
    node.is_stack_top = symbol.is_stack_top;
  }
  const auto key = std::tuple(site.step_position.warp, bank, offset, node.size);
  return constants_.try_emplace(key, make(std::move(node), bits, number)).first->second;
}

}  // namespace cudarr::chain
