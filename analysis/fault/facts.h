// The typed statements of a diagnosis. report/fault_text.h formats them.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "analysis/checks/violation_diagnosis.h"
#include "analysis/fault.h"
#include "analysis/fault/hangs.h"
#include "analysis/fault/recursion.h"
#include "analysis/host/address_info.h"

namespace cudarr {
namespace fact {

struct NanDestination {
  ResolvedAddress address;
  const Code* code = nullptr;
  std::optional<InstructionIndex> store;  // In `code`.
};

struct Misalignment {
  uint32_t alignment = 0;
  uint64_t remainder = 0;  // The address modulo `alignment`.
  std::optional<AllocationOffset> position;
  std::optional<ArgumentOffset> argument;
};

struct UnsupportedAtomicSpace {
  Space space = Space::kLocal;
};

struct SharedMemoryOffset {
  int64_t offset = 0;  // This and `size` exclude the bytes that the driver reserves.
  uint32_t size = 0;
};

struct OutsideStack {
  AddressRange stack;
};

// An argument of the launch points into the allocation that contains the address.
struct PointerArgument {};

struct StackOverflow {
  std::optional<uint64_t> stack_size;
  std::optional<Recursion> recursion;
  bool is_depth_exact = true;  // If false, the backtrace is incomplete, and the recursion depth is a lower bound.
};

// The program can raise the stack size limit.
struct AdjustableStackLimit {};

}  // namespace fact

// What the trace proves about a fault's address, stack or wait.
using Fact = std::variant<AddressDiagnosis, fact::NanDestination, fact::Misalignment, fact::UnsupportedAtomicSpace,
                          fact::SharedMemoryOffset, fact::OutsideStack, fact::PointerArgument, fact::StackOverflow,
                          fact::AdjustableStackLimit, HangFact, ViolationFact>;

namespace caveat {

// The faulting step was not recorded, so the address was computed from the thread's final registers.
struct AddressFromFinalRegisters {};

// Replaying the recorded steps does not give the values that these registers had at the stop.
struct MismatchedRegisters {
  std::vector<Register> registers;
};

// The mappings are unknown, so the invalid address was found by elimination among the instruction's addresses.
struct InferredAddress {};

// The addresses are unknown, so the threads whose load gave 0 were chosen.
struct InferredThread {};

// The bounds of the stack are unknown, so the thread with the lowest stack pointer was chosen.
struct InferredStackOverflow {};

struct NoRecordedSteps {};

struct UntracedKernel {
  KernelId kernel;
};

struct NoDeviceLineInfo {};
struct NoHostLineInfo {};

// A core dump holds no source text, and none was found for the faulting line.
struct NoDumpSource {};

// The source file was modified after it was compiled.
struct EditedSource {
  std::string path;
};

}  // namespace caveat

// What is unknown or unreliable in a diagnosis.
using Caveat =
    std::variant<UnknownThread, caveat::AddressFromFinalRegisters, caveat::MismatchedRegisters, caveat::NoRecordedSteps,
                 caveat::UntracedKernel, caveat::NoDeviceLineInfo, caveat::NoHostLineInfo, caveat::EditedSource,
                 caveat::InferredAddress, caveat::InferredThread, caveat::InferredStackOverflow, caveat::NoDumpSource>;

}  // namespace cudarr
