// Probes: the code that --check and --watch add around a traced copy's accesses to global memory.
//
// A probe lies between two segments, where every register holds the program's value. It uses five scratch registers and
// four predicates, and spills the live ones to local memory. Lanes differ only through predicates: a branch that split
// the warp would leave it split. A failed check restores the registers and raises an exception, so that the GPU stops
// with the warp just before the faulting instruction.
#pragma once

#include "recorder/inline/rewrite/probe_format.h"
#include "recorder/inline/rewrite/routines.h"

namespace cudarr {

class Probes {
 public:
  Probes(Assembler& out, Routines& routines, const Code& code, TracedCopy& copy, const CopyOptions& options)
      : out_(out), routines_(routines), code_(code), copy_(copy), options_(options) {}

  void emit_before(const Segment& segment);
  void emit_after(const Segment& segment);
  void emit_stubs();  // Emits the code that runs when a check fails or a watch matches.

 private:
  struct Scratch {
    std::array<Register, 5> registers;  // The first two are a pair.
    std::array<Register, 4> predicates;
    RegisterSet saved;
    bool saves_predicates = false;
  };
  struct Stub {
    Label start, resume;
    InstructionIndex next;
    Scratch scratch;
    std::optional<FaultKind> kind;  // None for a watch.
    Register violation_predicate;
  };

  void begin_probe(InstructionIndex index, InstructionIndex next);
  void select_scratch(const Scratch& scratch);
  void restore();
  void restore_registers();
  void end_probe(Position first);

  std::optional<uint32_t> find_spill_slot(Register reg) const;
  sm90::Input load_program_value(Register reg, Register temporary);
  void load_table_address(uint32_t offset);
  void and_predicate(Register predicate, sm90::Source a, sm90::Comparison comparison, sm90::Input b);
  void find_executing_lanes();
  void compute_address(const Access& access);
  uint32_t get_checked_size(const Access& access) const;
  void branch_to_stub(std::optional<FaultKind> kind, Register violation_predicate, Label resume);
  void stop_if(FaultKind kind, Register violation_predicate);

  void look_up_allocation(Register found);
  void check_allocation(const ProbeSite& site);
  void check_written(const Access& access);
  void check_neighbour(uint32_t argument);
  void filter_nan_lanes(const Access& access, std::span<const FloatWord> words);
  void load_nan_flag_address();
  void check_stored_nans(const ProbeSite& site);
  void record_passed_nan();
  void record_watched_lanes(const Access& access);
  void emit_stop(const Stub& stub);

  Assembler& out_;
  Routines& routines_;
  const Code& code_;
  TracedCopy& copy_;
  const CopyOptions& options_;
  std::vector<Stub> stubs_;

  // Of the probe that is being written.
  InstructionIndex index_, next_;
  Scratch scratch_;
  Register a_, b_, c_, d_, e_;
  Register executing_, out_of_bounds_, other_allocation_, temporary_predicate_;
};

}  // namespace cudarr
