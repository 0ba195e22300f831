#include "report/fault_text.h"

#include <array>
#include <utility>

#include "common/format.h"
#include "common/plural.h"
#include "common/strings.h"
#include "common/text.h"
#include "replayer/source_location.h"
#include "report/hang_text.h"
#include "report/host/call_sites.h"
#include "report/host/host_text.h"
#include "report/race_text.h"

namespace cudarr {
namespace {

struct FactFormatter {
  const Trace& trace;

  std::string operator()(const AddressDiagnosis& diagnosis) const { return format_address_diagnosis(diagnosis); }
  std::string operator()(const HangFact& hang) const { return format_hang_fact(trace, hang); }
  std::string operator()(const ViolationFact& violation) const { return format_violation_fact(trace, violation); }

  std::string operator()(const fact::NanDestination& nan) const {
    return format_text("It is stored{} {}.", nan.store ? " at " + describe_location(*nan.code, *nan.store) + "," : "",
                       format_address(nan.address));
  }

  std::string operator()(const fact::Misalignment& misalignment) const {
    const std::string position = misalignment.position   ? format_position(*misalignment.position)
                                 : misalignment.argument ? format_argument_offset(*misalignment.argument)
                                                         : "";
    return format_text("The address must be a multiple of {}, and is {} past one.{}", misalignment.alignment,
                       format_size(misalignment.remainder), position.empty() ? "" : " It is " + position + ".");
  }

  std::string operator()(const fact::UnsupportedAtomicSpace& atomic) const {
    return format_text("An atomic cannot work on {} memory.", to_string(atomic.space));
  }

  std::string operator()(const fact::SharedMemoryOffset& shared) const {
    return format_text("The address is at offset {} of the block's shared memory, which has {}.", shared.offset,
                       format_count(shared.size, "byte"));
  }

  std::string operator()(const fact::OutsideStack& outside) const {
    return format_text("The address is outside the thread's stack, which is {:#x} to {:#x}.", outside.stack.start.value,
                       outside.stack.start.value + outside.stack.size);
  }

  std::string operator()(fact::PointerArgument) const { return "An argument of the launch points into that memory."; }

  std::string operator()(const fact::StackOverflow& overflow) const {
    std::string text = format_text("The thread's stack{} is full",
                                   overflow.stack_size ? " of " + format_size(*overflow.stack_size) : "");
    if (const auto& recursion = overflow.recursion) {
      text += format_text(": {} is {}{} calls deep", get_short_name(recursion->function),
                          overflow.is_depth_exact ? "" : "at least ", recursion->depth);
      if (recursion->frame_size) text += format_text(", at {} each", format_size(*recursion->frame_size));
    }
    return text + ".";
  }

  std::string operator()(fact::AdjustableStackLimit) const {
    return "If the program needs that much, cudaDeviceSetLimit(cudaLimitStackSize, ...) gives more.";
  }
};

struct FactKindNamer {
  std::string_view operator()(const AddressDiagnosis& diagnosis) const {
    constexpr std::array<std::string_view, std::variant_size_v<AddressDiagnosis>> kNames = {
        "null_pointer", "allocation_offset", "host_memory", "unallocated", "unmapped"};
    return kNames[diagnosis.index()];
  }
  std::string_view operator()(const HangFact& hang) const { return get_kind_name(hang); }
  std::string_view operator()(const ViolationFact& violation) const { return get_kind_name(violation); }
  std::string_view operator()(const fact::NanDestination&) const { return "nan_destination"; }
  std::string_view operator()(const fact::Misalignment&) const { return "misalignment"; }
  std::string_view operator()(const fact::UnsupportedAtomicSpace&) const { return "unsupported_atomic_space"; }
  std::string_view operator()(const fact::SharedMemoryOffset&) const { return "shared_memory_offset"; }
  std::string_view operator()(const fact::OutsideStack&) const { return "outside_stack"; }
  std::string_view operator()(const fact::PointerArgument&) const { return "pointer_argument"; }
  std::string_view operator()(const fact::StackOverflow&) const { return "stack_overflow"; }
  std::string_view operator()(const fact::AdjustableStackLimit&) const { return "adjustable_stack_limit"; }
};

struct CaveatFormatter {
  const Trace& trace;

  std::string operator()(const UnknownThread& unknown) const { return format_unknown_thread(unknown); }

  std::string operator()(caveat::AddressFromFinalRegisters) const {
    return "The step that faulted was not recorded. The address is that of the thread's latest execution of the "
           "instruction, from its final registers.";
  }

  std::string operator()(const caveat::MismatchedRegisters& mismatch) const {
    return format_text(
        "The recorded steps do not lead to what the GPU held in {}, so what is said of values may be wrong.",
        join_strings(mismatch.registers, ", ", [](Register reg) { return to_string(reg); }));
  }

  std::string operator()(caveat::InferredAddress) const {
    return "The thread and the address are inferred: the dump does not list all that was mapped, so cudarr chose the "
           "least "
           "plausible address of the instruction that the GPU reported.";
  }

  std::string operator()(caveat::InferredThread) const {
    return "The thread is inferred: its load gave 0, as one that faults does. A thread that read a true 0 looks the "
           "same.";
  }

  std::string operator()(caveat::InferredStackOverflow) const {
    return "The thread is inferred: the dump does not give the stack's bounds, so cudarr chose the lowest stack "
           "pointer "
           "of the warp that the GPU reported.";
  }

  std::string operator()(caveat::NoDumpSource) const {
    return "A core dump holds no source text. To see it, name the directory that has the file with --source-directory.";
  }

  std::string operator()(caveat::NoRecordedSteps) const {
    return "There is no history: no steps of this warp were recorded.";
  }

  std::string operator()(caveat::UntracedKernel untraced) const {
    return format_text("There is no history, because the kernel ran untraced: {}.",
                       trace.kernel(untraced.kernel).untraced);
  }

  std::string operator()(caveat::NoDeviceLineInfo) const {
    return "The kernel has no line information: compile it with -lineinfo to see source lines.";
  }

  std::string operator()(caveat::NoHostLineInfo) const {
    return "The host code has no line information: compile it with -g to see where calls were made.";
  }

  std::string operator()(const caveat::EditedSource& source) const {
    return format_text("{} had changed since it was compiled, so the text shown may not match.",
                       get_base_name(source.path));
  }
};

struct CaveatKindNamer {
  std::string_view operator()(const UnknownThread& unknown) const {
    constexpr std::array<std::string_view, 6> kNames = {"instruction_not_reported",   "instruction_not_decoded",
                                                        "registers_may_have_changed", "no_invalid_address",
                                                        "warp_not_captured",          "fault_state_unknown"};
    return kNames[std::to_underlying(unknown.reason)];
  }
  std::string_view operator()(const caveat::AddressFromFinalRegisters&) const { return "address_from_final_registers"; }
  std::string_view operator()(const caveat::MismatchedRegisters&) const { return "registers_mismatched"; }
  std::string_view operator()(const caveat::InferredAddress&) const { return "address_inferred"; }
  std::string_view operator()(const caveat::InferredThread&) const { return "thread_inferred"; }
  std::string_view operator()(const caveat::InferredStackOverflow&) const { return "stack_overflow_inferred"; }
  std::string_view operator()(const caveat::NoDumpSource&) const { return "source_missing"; }
  std::string_view operator()(const caveat::NoRecordedSteps&) const { return "no_history"; }
  std::string_view operator()(const caveat::UntracedKernel&) const { return "untraced_kernel"; }
  std::string_view operator()(const caveat::NoDeviceLineInfo&) const { return "no_line_information"; }
  std::string_view operator()(const caveat::NoHostLineInfo&) const { return "no_host_lines"; }
  std::string_view operator()(const caveat::EditedSource&) const { return "source_edited"; }
};

}  // namespace

std::string format_headline(const Fault& fault) {
  if (fault.kind == FaultKind::kAssert) return "assert failed" + (fault.message.empty() ? "" : ": " + fault.message);
  if (fault.kind == FaultKind::kNan) return "a NaN was computed and stored";
  std::string text(to_string(fault.kind));
  if (fault.kind == FaultKind::kOther && !fault.driver_name.empty()) text += " " + fault.driver_name;
  if (!fault.space || !fault.access) return text;
  text += fault.size ? format_text(": {}-byte", *fault.size) : ":";
  text += format_text(" {} {}", to_string(*fault.space), to_string(*fault.access));
  return text + (fault.location ? format_text(" at {:#x}", fault.location->address.value) : " at an unknown address");
}

std::string format_fact(const Trace& trace, const Fact& fact) { return std::visit(FactFormatter{trace}, fact); }

std::string format_caveat(const Trace& trace, const Caveat& caveat) {
  return std::visit(CaveatFormatter{trace}, caveat);
}

std::string format_stack_truncation(const Diagnosis& diagnosis) {
  const std::string& unwind_error = diagnosis.stack.incomplete_reason;
  return diagnosis.has_unknown_callers && unwind_error.empty() ? "the callers are unknown" : unwind_error;
}

std::string_view get_fact_kind_name(const Fact& fact) { return std::visit(FactKindNamer(), fact); }

std::string_view get_caveat_kind_name(const Caveat& caveat) { return std::visit(CaveatKindNamer(), caveat); }

void append_fact_call_sites(const Fact& fact, std::vector<HostCallSite>& call_sites) {
  if (const auto* diagnosis = std::get_if<AddressDiagnosis>(&fact)) append_call_sites(*diagnosis, call_sites);
  if (const auto* hang = std::get_if<HangFact>(&fact)) append_call_sites(*hang, call_sites);
  if (const auto* violation = std::get_if<ViolationFact>(&fact)) append_call_sites(*violation, call_sites);
  if (const auto* nan = std::get_if<fact::NanDestination>(&fact)) append_call_sites(nan->address, call_sites);
  if (const auto* misalignment = std::get_if<fact::Misalignment>(&fact);
      misalignment != nullptr && misalignment->position)
    append_call_sites(*misalignment->position, call_sites);
}

}  // namespace cudarr
