#include "report/slice/link_text.h"

#include <utility>

#include "analysis/slice/link_evidence.h"
#include "analysis/slice/numbers.h"
#include "common/format.h"
#include "common/plural.h"
#include "common/strings.h"
#include "common/text.h"
#include "replayer/memory/memory.h"
#include "replayer/source_location.h"
#include "report/host/host_text.h"
#include "report/host/provenance_text.h"
#include "report/slice/check_statement_text.h"
#include "report/slice/evidence_text.h"
#include "report/slice/expression_formatter.h"
#include "report/slice/value_text.h"

namespace cudarr::chain {
namespace {

// A phrase that follows the value or the equation that proves `finding`.
std::string format_finding(const Finding& finding) {
  switch (finding.kind) {
    case FindingKind::kSignedOverflow:
      return format_text("which is {} and overflows a signed 32-bit integer", finding.exact_result);
    case FindingKind::kOverflow:
      return format_text("which is {} and overflows 32 bits", finding.exact_result);
    case FindingKind::kUnsignedWraparound:
      return format_text("which is {} and wraps around as unsigned", finding.exact_result);
    case FindingKind::kNegativeAsUnsigned:
      return "taken as unsigned";
    case FindingKind::kFirstNan:
      return "the first NaN";
    case FindingKind::kFirstInfinity:
      return "the first infinity";
    case FindingKind::kAllBitsSet:
      return "all bits set";
    case FindingKind::kInt64Max:
      return "INT64_MAX";
    case FindingKind::kIntMax:
      return "INT_MAX";
    case FindingKind::kIntMin:
      return "INT_MIN";
    case FindingKind::kNullPointer:
      return "a null pointer";
    case FindingKind::kHostPointer:
      return "a host pointer";
    case FindingKind::kFreedPointer:
      return "a pointer to freed memory";
    case FindingKind::kMisalignedPointer:
      return format_text("not a multiple of {}", finding.alignment);
    case FindingKind::kOutOfBoundsRead:
    case FindingKind::kReadAfterFree:
    case FindingKind::kRace:
      return {};  // The link's statement describes these.
  }
  std::unreachable();
}

std::string format_origin_value(const OriginValue& origin) {
  if (!origin.value.number) return "a value that was not recorded";
  std::string value = format_value(origin.value);
  return origin.anomaly ? format_text("{} ({})", value, format_finding(*origin.anomaly)) : value;
}

// "argument 2 (n)", or "bytes 8 to 11 of argument 2 (shape)".
std::string format_argument(const ArgumentBytes& argument) {
  if (!argument.index) return format_text("byte {} of the arguments", argument.offset);
  std::string name = format_text("argument {}", *argument.index + 1);
  if (!argument.name.empty()) name += " (" + argument.name + ")";
  const auto first = argument.offset_in_parameter;
  return first ? format_text("bytes {} to {} of {}", *first, *first + argument.size - 1, name) : name;
}

std::string format_unknown_reason(const UnknownOrigin& origin) {
  switch (origin.reason) {
    case UnknownValueReason::kDriverRoutine:
      return "came from a driver routine, such as malloc";
    case UnknownValueReason::kMissingSteps:
      return "was set in steps that were not recorded";
    case UnknownValueReason::kLookupLimit:
      return "comes from further back than cudarr follows at once";
    case UnknownValueReason::kNeverWritten:
      return format_text("is in {}, which this thread never set", to_string(origin.reg));
    case UnknownValueReason::kBeforeHistory:
      return "was set before the recorded history begins";
    case UnknownValueReason::kUnreadableStep:
      return "could not be followed";
    case UnknownValueReason::kUnrecordedAddress:
      return "was read from an address that was not recorded";
  }
  std::unreachable();
}

std::string_view format_consequence(Consequence consequence) {
  switch (consequence) {
    case Consequence::kPathTaken:
      return "the thread took this branch";
    case Consequence::kIsTrue:
      return "it is true";
    case Consequence::kIsFalse:
      return "it is false";
    case Consequence::kPassedBoundsCheck:
      return "this test let it through";
    case Consequence::kValueSelected:
      return "it was chosen";
  }
  std::unreachable();
}

std::string_view format_relation(Relation relation) {
  switch (relation) {
    case Relation::kUnknown:
      return "was compared with";
    case Relation::kUnordered:
      return "is unordered with";
    case Relation::kLess:
      return "<";
    case Relation::kGreaterOrEqual:
      return ">=";
    case Relation::kGreater:
      return ">";
    case Relation::kLessOrEqual:
      return "<=";
    case Relation::kEqual:
      return "==";
    case Relation::kNotEqual:
      return "!=";
  }
  std::unreachable();
}

// Names the block and the launch of the writing thread only where they differ from the reading thread's.
std::string format_writer_thread(const Trace& trace, WarpId writer_id, unsigned writer_lane, WarpId reader_id,
                                 unsigned reader_lane) {
  if (writer_id == reader_id && writer_lane == reader_lane) return "this thread";
  const Warp &writer = trace.warp(writer_id), &reader = trace.warp(reader_id);
  std::string name = "thread " + to_string(writer.get_thread_coordinates(writer_lane));
  if (writer.launch != reader.launch || writer.block != reader.block) name += " of block " + to_string(writer.block);
  if (writer.launch != reader.launch && writer.launch)
    name += format_text(" in launch {} ({})", writer.launch->value, get_short_name(trace.kernel(writer.kernel).symbol));
  return name;
}

std::string format_repetitions(const Repetitions& repetitions) {
  std::string text;
  const std::string earliest = format_value(repetitions.earliest_result);
  if (repetitions.earlier_count == 1) text = format_text("; likewise once before, giving {}", earliest);
  if (repetitions.earlier_count > 1)
    text = format_text("; likewise {} times before, the first giving {}", repetitions.earlier_count, earliest);
  if (repetitions.other_thread_count > 0)
    text +=
        format_text("; the chain also meets it in {}", format_count(repetitions.other_thread_count, "other thread"));
  return text;
}

// Visits a LinkStatement.
class StatementFormatter {
 public:
  StatementFormatter(const Trace& trace, const Link& link) : trace_(trace), link_(link) {}

  std::string operator()(const FaultingAddress& statement) const {
    return format_text("the address is {:#x}", statement.address.value);
  }
  std::string operator()(const NanStore& /*statement*/) const { return "a NaN is stored"; }
  std::string operator()(const UnguardedAccess& /*statement*/) const { return "no test guards this access"; }

  std::string operator()(const ConstantOrigin& origin) const {
    return format_origin_value(origin.result) + " is a constant in the code";
  }

  std::string operator()(const BuiltinOrigin& origin) const {
    return format_text("{} is {}", format_origin_value(origin.result), format_symbol(origin.symbol));
  }

  std::string operator()(const ArgumentOrigin& origin) const {
    std::string text =
        format_text("{} was passed as {}", format_origin_value(origin.result), format_argument(origin.argument));
    if (origin.is_other_launch) text += format_text(" of launch {}", link_.launch->value);
    return text;
  }

  std::string operator()(const UnknownOrigin& origin) const {
    std::string text = format_text("{} {}", format_origin_value(origin.result), format_unknown_reason(origin));
    if (origin.equal_argument) text += "; it equals " + format_argument(*origin.equal_argument);
    return text;
  }

  std::string operator()(const MemoryOrigin& origin) const {
    return format_text("{} {} {}{}", format_origin_value(origin.result), origin.is_load ? "was read" : "lies",
                       format_address(origin.address), origin.is_at_allocation_end ? ", at its very end" : "");
  }

  std::string operator()(const ShuffleResult& shuffle) const {
    return format_text("{} came by a shuffle from lane {}", format_origin_value(shuffle.result), shuffle.source_lane);
  }

  std::string operator()(const Comparison& comparison) const {
    std::string text = format_text("{} because {} {} {}", format_consequence(comparison.consequence),
                                   format_named_value(comparison.left), format_relation(comparison.relation),
                                   format_named_value(comparison.right));
    if (comparison.further_test_count > 0)
      text += format_text(", and by {} on this line", format_count(comparison.further_test_count, "more test"));
    return text;
  }

  std::string operator()(const Equation& equation) const {
    return append_finding(
        format_text("{} = {}", format_value(equation.result), format_expression(equation.expression)));
  }

  std::string operator()(const LongSum& sum) const {
    const std::string result = format_value(sum.result);
    if (sum.groups.empty()) return append_finding(result + " = a sum of zeros");
    std::vector<std::string> addends;
    for (const AddendGroup& group : sum.groups) {
      const std::string value = format_named_value(group.largest);
      const bool is_finite = classify(group.largest.value) == FloatClass::kFinite;
      if (group.count == 1)
        addends.insert(addends.begin(), value);
      else if (group.all_equal)
        addends.push_back(format_text("{} times {}", group.count, value));
      else
        addends.push_back(format_text("{} terms ({} {})", group.count, is_finite ? "the largest is" : "one is", value));
    }
    return append_finding(format_text("{} = {}, added up on this line", result, join_strings(addends, " + ")));
  }

  std::string operator()(const OpaqueComputation& computation) const {
    std::string text = format_value(computation.result) + " was computed";
    if (!computation.operation.empty())
      text += (computation.is_compiler_routine ? " by the compiler's routine " : " by ") + computation.operation;
    for (size_t i = 0; i < computation.inputs.size(); ++i) {
      const NamedValue& input = computation.inputs[i];
      text += i == 0 ? " from " : i + 1 == computation.input_count ? " and " : ", ";
      text += input.value.bits == 1 ? "a condition" : format_named_value(input);
    }
    if (computation.input_count > computation.inputs.size())
      text += format_text(" and {} more", computation.input_count - computation.inputs.size());
    return append_finding(text);
  }

  std::string operator()(const RacingStore& store) const {
    return format_text("{} stores {} there, and no barrier lies between that and the read: a race",
                       format_writer_thread(trace_, link_.step_position->warp, link_.lane,
                                            store.reader.step_position.warp, store.reader.lane),
                       format_value(store.value));
  }

  std::string operator()(const FreeBeforeLaunch& /*statement*/) const {
    return "that memory had been freed before the launch";
  }

  std::string operator()(const UninitializedAllocation& allocation) const {
    return allocation.has_unlogged_calls
               ? "the check saw no write since this allocation, but some calls were not logged"
               : "nothing has written it since this allocation";
  }

  std::string operator()(const MemoryReuse& reuse) const { return format_reuse(reuse.previous); }

  std::string operator()(const DynamicSharedRequest& request) const {
    return format_text("the launch asked for {} of dynamic shared memory", format_count(request.size, "byte"));
  }

  std::string operator()(const HostCause& cause) const { return format_host_cause(trace_, cause); }

  std::string operator()(const CheckStatement& statement) const {
    return format_check_statement(trace_, link_, statement);
  }

 private:
  std::string append_finding(const std::string& text) const {
    return link_.finding ? text + ", " + format_finding(*link_.finding) : text;
  }

  const Trace& trace_;
  const Link& link_;
};

std::string format_recorded_writer(const Trace& trace, const Link& load, const MemoryOrigin& origin) {
  const MemoryWriter& writer = *origin.writer;
  const Site& site = writer.site;
  const char* introduction = writer.stored_loaded_value ? "It was stored by"
                             : writer.is_atomic         ? "Its last recorded write was an atomic by"
                                                        : "Its last recorded write was by";
  std::string text =
      format_text("{} {} at {}{}", introduction,
                  format_writer_thread(trace, site.step_position.warp, site.lane, load.step_position->warp, load.lane),
                  describe_location(*site.code, site.instruction), writer.is_in_rerun ? ", in a rerun" : "");
  if (origin.provenance.same_value_write_count > 0)
    text += format_text(", as by {}", format_count(origin.provenance.same_value_write_count, "other write"));
  if (writer.is_unordered) text += ", and no barrier orders that with the read";
  return text + ".";
}

}  // namespace

std::string format_link_text(const Trace& trace, const Link& link) {
  std::string text = std::visit(StatementFormatter(trace, link), link.statement);
  if (const std::string caller = link.host_call ? format_caller(*link.host_call) : ""; !caller.empty())
    text += format_text(" (called from {})", caller);
  text += format_repetitions(link.repetitions);
  if (link.is_value_assumed) text += format_text("; the value is assumed: it holds {}", kMemoryAssumption);
  return text + format_evidence_suffix(find_link_evidence(trace, link));
}

std::string format_writer_details(const Trace& trace, const Link& link) {
  const auto* origin = std::get_if<MemoryOrigin>(&link.statement);
  if (origin == nullptr) return {};
  if (origin->is_writer_ambiguous) return "The recording does not show who wrote it last.";
  std::string caveats = format_writer_caveats(trace, origin->provenance.caveats);
  if (!origin->writer) return caveats;
  return format_recorded_writer(trace, link, *origin) + (caveats.empty() ? "" : " " + caveats);
}

}  // namespace cudarr::chain
