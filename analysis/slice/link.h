// One step of a backward slice: a source location, and a typed statement on what happened there.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "analysis/host/host_view.h"
#include "analysis/host/provenance.h"
#include "analysis/slice/check_statements.h"
#include "analysis/slice/value.h"
#include "replayer/trace.h"

namespace cudarr {

enum class LinkKind : uint8_t {
  kSymptom,   // Restates what was asked about.
  kSidePath,  // Off the main path, such as the index with which an invalid value was loaded.
  kStep,
  kOrigin,
  kFinding,  // The recorded values prove an error here.
};

// The diagnosis of a hang joins several chains. This tells which of them a link belongs to.
enum class ChainRole : uint8_t { kMain, kLoopExit, kOtherThread, kBarrier };

// The error that a link proves.
enum class FindingKind : uint8_t {
  kSignedOverflow,
  kOverflow,  // The result fits neither a signed nor an unsigned 32-bit integer.
  kUnsignedWraparound,
  kNegativeAsUnsigned,
  kFirstNan,
  kFirstInfinity,
  kAllBitsSet,  // This and the next three are values that programs use to mean "none".
  kInt64Max,
  kIntMax,
  kIntMin,
  kNullPointer,
  kHostPointer,
  kFreedPointer,
  kMisalignedPointer,
  kOutOfBoundsRead,
  kReadAfterFree,
  kRace,
};

namespace chain {

// An instruction that a thread executed.
struct Site {
  StepPosition step_position;
  unsigned lane = 0;
  const Code* code = nullptr;
  InstructionIndex instruction;
};

struct Finding {
  FindingKind kind = FindingKind::kOverflow;
  int64_t exact_result = 0;  // For an overflow or a wraparound.
  uint64_t alignment = 1;    // For kMisalignedPointer.
};

// A value that the thread did not compute.
struct OriginValue {
  TypedValue value;
  std::optional<Finding> anomaly;
};

struct ArgumentBytes {
  uint64_t offset = 0;  // From the first parameter.
  unsigned size = 0;
  std::optional<size_t> index;                  // Of the parameter that contains `offset`, from 0.
  std::string name;                             // Of that parameter; empty if it is unknown.
  std::optional<uint64_t> offset_in_parameter;  // Absent if the bytes are the entire parameter.
};

struct FaultingAddress {
  DeviceAddress address;
};
struct NanStore {};
struct UnguardedAccess {};

struct ConstantOrigin {
  OriginValue result;
};

struct BuiltinOrigin {
  OriginValue result;
  Symbol symbol;
};

struct ArgumentOrigin {
  OriginValue result;
  ArgumentBytes argument;
  bool is_other_launch = false;  // Than the one in which the slice starts.
};

struct UnknownOrigin {
  OriginValue result;
  UnknownValueReason reason = UnknownValueReason::kUnreadableStep;
  Register reg;  // For kNeverWritten.
  std::optional<ArgumentBytes> equal_argument;
};

// The last recorded write to loaded memory.
struct MemoryWriter {
  Site site;
  bool stored_loaded_value = false;
  bool is_atomic = false;
  bool is_in_rerun = false;
  bool is_unordered = false;  // No barrier orders it with the read, and it is neither atomic nor volatile.
};

struct MemoryOrigin {
  OriginValue result;
  // Its position is relative to the allocation for which the address was computed, even if it is outside that.
  ResolvedAddress address;
  bool is_load = false;  // Otherwise the slice starts at these bytes.
  bool is_at_allocation_end = false;
  Provenance provenance;  // Empty if the slice does not continue through this memory.
  std::optional<MemoryWriter> writer;
  bool is_writer_ambiguous = false;  // There are recorded writes, but which was the last is unknown.
};

struct ShuffleResult {
  OriginValue result;
  unsigned source_lane = 0;
};

// What a condition caused.
enum class Consequence : uint8_t { kPathTaken, kIsTrue, kIsFalse, kPassedBoundsCheck, kValueSelected };

struct Comparison {
  Consequence consequence = Consequence::kPathTaken;
  NamedValue left, right;
  Relation relation = Relation::kUnknown;  // As it held: kGreaterOrEqual if a test for kLess was false.
  size_t further_test_count = 0;           // On the same source line, with the same consequence.
};

struct ExpressionTree {
  Op op = Op::kConstant;
  std::vector<ExpressionTree> operands;
  NamedValue leaf;  // If there are no operands.
};

struct Equation {
  TypedValue result;
  ExpressionTree expression;
};

// Addends that were computed in the same way.
struct AddendGroup {
  NamedValue largest;
  size_t count = 0;
  bool all_equal = false;
};

// A sum that one source line accumulated, in a loop or across lanes.
struct LongSum {
  TypedValue result;
  std::vector<AddendGroup> groups;
};

// A computation for which there is no verified equation.
struct OpaqueComputation {
  TypedValue result;
  std::string operation;  // The mnemonic, or the name of the compiler's routine; empty for several instructions.
  bool is_compiler_routine = false;
  std::vector<NamedValue> inputs;  // The first few of `input_count`.
  size_t input_count = 0;
};

struct RacingStore {
  Site reader;
  TypedValue value;
};

struct FreeBeforeLaunch {};

// The allocation of memory that was read before any write.
struct UninitializedAllocation {
  bool has_unlogged_calls = false;
};

// The free of the previous allocation at the same address.
struct MemoryReuse {
  AllocationInfo previous;
};

struct DynamicSharedRequest {
  uint64_t size = 0;
};

// Other executions of a link's instruction that are part of the slice, in a loop, a recursion or other threads.
struct Repetitions {
  size_t earlier_count = 0;
  TypedValue earliest_result;
  size_t other_thread_count = 0;  // Threads that executed it, but not provably earlier.
};

}  // namespace chain

using LinkStatement =
    std::variant<chain::FaultingAddress, chain::NanStore, chain::UnguardedAccess, chain::ConstantOrigin,
                 chain::BuiltinOrigin, chain::ArgumentOrigin, chain::UnknownOrigin, chain::MemoryOrigin,
                 chain::ShuffleResult, chain::Comparison, chain::Equation, chain::LongSum, chain::OpaqueComputation,
                 chain::RacingStore, chain::FreeBeforeLaunch, chain::UninitializedAllocation, chain::MemoryReuse,
                 chain::DynamicSharedRequest, HostCause, CheckStatement>;

struct Link {
  LinkKind kind = LinkKind::kStep;
  KernelId kernel;
  std::optional<LaunchId> launch;
  std::optional<StepPosition>
      step_position;  // Just before the step; absent for host code and for the start of the recording.
  unsigned lane = 0;
  std::string file;  // Empty without line information.
  uint32_t line = 0;
  const Code* code = nullptr;  // With `instruction`, for device code.
  InstructionIndex instruction;
  std::optional<HostCallSite> host_call;  // For host code.

  LinkStatement statement;
  std::optional<chain::Finding> finding;
  chain::Repetitions repetitions;
  bool is_value_assumed = false;  // It rests on kMemoryAssumption.

  // The size of the smallest summary of its chain that includes this link; see summarize_chain().
  size_t rank = 0;
  ChainRole role = ChainRole::kMain;
  bool counts_if_omitted = false;  // It was on the main path when it was ranked.
};

// A link at an instruction. The caller sets `step_position` and `lane`.
Link make_step_link(LinkKind kind, const Warp& warp, const Code& code, InstructionIndex instruction,
                    LinkStatement statement = {});
// A link for a host call that affects the launch of `warp`.
Link make_host_link(LinkKind kind, const Warp& warp, const HostCallSite& call, LinkStatement statement);

}  // namespace cudarr
