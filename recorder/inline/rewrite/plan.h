// Decides how a kernel is traced: its segments, what each one's record holds, and its scratch registers.
#pragma once

#include <array>
#include <optional>
#include <set>
#include <vector>

#include "common/result.h"
#include "cubin/module.h"
#include "recorder/inline/rewrite/arithmetic.h"
#include "recorder/inline/rewrite/assembler.h"
#include "recorder/inline/rewrite/probe_sites.h"
#include "sass/analysis/liveness.h"

namespace cudarr {

// A register's value in a record.
struct Slot {
  Register reg;
  bool computed = false;  // The GPU does not store it. The reader computes it, and puts it before the record.
  int32_t offset = 0;     // From the record's end.
  Position stored;        // The instruction that stores it. Until then the value is in its register.
};

// Indexes are into Segment::slots.
struct PlannedStep {
  std::optional<uint32_t> guard;
  uint32_t first_late = 0;   // From here to first_write: operands that an asynchronous instruction has delivered.
  uint32_t first_write = 0;  // From here, a slot for each of the instruction's writes, if `logged`.
  bool logged = true;
  Position position;
  std::shared_ptr<const sass::Operation> arithmetic;  // If its results are computed,
  std::vector<uint32_t> operands;                     // from these slots: one for each of its reads.
};

// Between segments every register that the program may still read holds the program's value, and none is in flight.
struct Segment {
  InstructionIndex first;
  std::vector<PlannedStep> steps;
  // The first steps run before the record is begun, with nothing added between them: a collective operation, or a wait
  // with a result.
  uint32_t atomic_prefix_length = 0;
  bool terminated = false;  // The last step runs after the record is complete, since other lanes may run next.
  // It has no steps and follows a call, whose callee left none: it is reached from there only, and holds the results.
  bool after_routine = false;
  std::vector<Slot> slots;
  uint32_t size = 0, expanded_size = 0;  // Of its record, without and with the computed slots.

  Register lane, temporary;   // The lane's offset in a row, and a word that is being stored. May be one register.
  bool spilled = false;       // They are one register, which is live and is spilled to local memory.
  bool lane_carried = false;  // Every predecessor leaves the offset in `lane`.
  std::optional<Register> predicate;  // One that is dead at the start.

  // Positions in the copy. The segment's stub, which runs when the page is full, is emitted separately.
  Position begin, saved, reserved, lanes_stored, complete, restored, end;
  Position stub_begin, stub_call, stub_end;  // After stub_call it uses the routine's registers.
};

struct Plan {
  std::vector<Segment> segments;    // In order of their instructions.
  std::vector<RegisterSet> live;    // Before each instruction.
  RegisterSet clobbered;            // Registers that some segment uses as scratch while they are dead.
  std::set<Register> written;       // By any instruction.
  Register cursor;                  // A pair.
  bool cursor_evicts = false;       // The program uses that pair too, so its values live in local memory.
  std::array<Register, 5> routine;  // For the code that finds a page. The first two are a pair.
  unsigned read_scoreboard = 0, write_scoreboard = 0;
  std::vector<Register> scratch_candidates;
  ProbeSites probe_sites;

  bool is_cursor(Register reg) const { return reg == cursor || reg == cursor + 1; }
  // The site of the probe that lies just before the segment, or just after it; null if there is none.
  const ProbeSite* find_probe_before(const Segment& segment) const;
  const ProbeSite* find_probe_after(const Segment& segment) const;
};

// Fails with the reason why the kernel cannot be traced.
Result<Plan> plan_tracing(const KernelImage& kernel, const Checks& checks = {}, bool watching = false);

}  // namespace cudarr
