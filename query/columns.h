// The columns that several tables have: each name has one definition.
#pragma once

#include "query/open_trace.h"
#include "query/table.h"

namespace cudarr::sql {

using enum ColumnType;

inline const Column kTraceColumn{"trace", kText, "The trace's path", Pushdown::kTrace};
inline const Column kRun{"run", kInteger, "The recorded process, from 0"};
inline const Column kDevice{"device", kInteger, "The GPU, from 0"};
inline const Column kLaunch{"launch", kInteger, "Counts a run's kernel launches from 1"};
inline const Column kKernel{"kernel", kText, "The kernel's name, without its parameters"};
inline const Column kBlock{"block", kInteger, "blockIdx."};
inline const Column kThread{"thread", kInteger, "threadIdx."};
inline const Column kWarp{"warp", kInteger, "The warp's number in its block, from 0"};
inline const Column kWarpId{"warp_id", kInteger, "Identifies a recorded warp in its trace"};
inline const Column kLane{"lane", kInteger, "The thread's index in its warp, 0 to 31"};
inline const Column kStep{"step", kInteger, "The step's number in the trace, as replay's `seek` takes it"};
inline const Column kSteps{"steps", kInteger, "How many steps were recorded"};
inline const Column kFunction{"function", kText, "The function that holds the line"};
inline const Column kFile{"file", kText, "The source file; for a host event, that of the call"};
inline const Column kLine{"line", kInteger, "The line in that file, from 1"};
inline const Column kSourceText{"text", kText, "The text of the line"};
inline const Column kAddress{"address", kBits, "The first byte; outside global memory, its offset in the space"};
inline const Column kSize{"size", kInteger, "In bytes"};
inline const Column kSpace{"space", kText, "`global`, `shared`, `local` or `constant`"};
inline const Column kAccess{"access", kText, "`read`, `write` or `atomic`"};
inline const Column kAllocation{"allocation", kInteger,
                                "Counts allocations from 1; for an address, the live one that holds it"};
inline const Column kOffset{"offset", kInteger, "Bytes from the start of that allocation"};

// `names` are in the order of the enumeration.
template <class Enum>
Cell get_enum_name(Enum value, std::initializer_list<std::string_view> names) {
  const auto index = static_cast<size_t>(value);
  return index < names.size() ? null_if_empty(names.begin()[index]) : Cell();
}

inline Cell make_space_cell(std::optional<Space> space) {
  return space && space != Space::kGeneric ? Cell(to_string(*space)) : Cell();
}

// `find_position` returns a Result<std::optional<Placement>>.
template <class Row, class FindPosition>
void add_allocation_columns(Fields<Row>& fields, FindPosition find_position) {
  const auto make_reader = [find_position](uint64_t AllocationPosition::* member) {
    return [find_position, member](Row& row) -> Cell {
      const Result<std::optional<AllocationPosition>> found = find_position(row);
      if (!found) return found.error();
      return *found ? Cell((**found).*member) : Cell();
    };
  };
  fields.add(kAllocation, make_reader(&AllocationPosition::allocation));
  if (fields.pushdown != Pushdown::kLookup) fields.pushdown = Pushdown::kNone;
  fields.add(kOffset, make_reader(&AllocationPosition::offset));
}

// The row has `trace` and `warp()`.
template <class Row>
void add_warp_columns(Fields<Row>& fields) {
  fields.add(kRun, [](Row& row) { return row.warp().run; });
  fields.add(kLaunch, [](Row& row) { return row.warp().launch; });
  if (fields.pushdown == Pushdown::kWarp) fields.columns.back().pushdown = Pushdown::kLaunch;
  fields.add(kKernel, [](Row& row) { return null_if_empty(row.trace->get_kernel_name(row.warp().kernel)); });
  fields.add_xyz(kBlock, [](Row& row) { return row.warp().block; });
  fields.add(kWarp, [](Row& row) { return row.warp().index; });
}

// The row has `trace` and `site`.
template <class Row>
void add_source_location_columns(Fields<Row>& fields) {
  fields.add(kFunction, [](Row& row) { return null_if_empty(row.trace->get_source_line(row.site).function); });
  fields.add(kFile, [](Row& row) { return null_if_empty(row.trace->get_source_line(row.site).file); });
  fields.add(kLine, [](Row& row) { return null_if_zero(row.trace->get_source_line(row.site).line); });
}

inline const Column kCode{"code", kInteger, "A kernel's machine code with all that it calls, from 0"};
inline const Column kInstruction{"instruction", kInteger, "The instruction's index in that code, from 0"};

// The row has `site`.
template <class Row>
void add_instruction_columns(Fields<Row>& fields) {
  fields.add(kCode, [](Row& row) { return row.site.code_id; });
  fields.add(kInstruction, [](Row& row) { return row.site.index; });
  fields.add({"opcode", kText, "The opcode without its modifiers, such as `IMAD`"},
             [](Row& row) { return null_if_empty(row.site.instruction().opcode); });
}

template <class Row>
void add_assembly_columns(Fields<Row>& fields) {
  fields.add({"pc", kBits, "The instruction's address"}, [](Row& row) { return row.site.instruction().address; });
  fields.add({"flow", kText, "`next`, `branch`, `call`, `return`, `exit`, `trap`, `barrier` or `warp sync`"},
             [](Row& row) {
               const Instruction& instruction = row.site.instruction();
               if (!instruction.decoded) return Cell();
               return get_enum_name(instruction.flow,
                                    {"next", "branch", "call", "return", "exit", "trap", "barrier", "warp sync"});
             });
  fields.add({"assembly", kText, "The instruction as disassembled"},
             [](Row& row) { return null_if_empty(row.site.instruction().text); });
}

}  // namespace cudarr::sql
