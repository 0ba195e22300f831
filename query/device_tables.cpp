// Tables of what the GPU ran and how it ended: faults, warps, instructions, sources and stats.
#include <algorithm>
#include <set>

#include "analysis/host/data_loss.h"
#include "query/columns.h"
#include "query/coverage.h"
#include "query/list_table.h"
#include "replayer/expression/frames.h"

namespace cudarr::sql {
namespace {

struct FaultRow {
  OpenTrace* trace;
  const Fault* fault;
};

Result<std::vector<FaultRow>> load_fault_rows(OpenTrace& trace) {
  CUDARR_TRY(faults, trace.get_faults());
  std::vector<FaultRow> rows;
  for (const Fault& fault : faults) rows.push_back({&trace, &fault});
  return rows;
}

Cell read_fault_step(FaultRow& row) {
  const Trace& trace = row.trace->trace();
  const std::optional<StepPosition> position = row.fault->position;
  return position && position->step.value < trace.step_count(position->warp) ? Cell(trace.get_step_number(*position))
                                                                             : Cell();
}

Result<Cell> read_fault_function(FaultRow& row) {
  if (!row.fault->code || !row.fault->instruction) return Cell();
  CUDARR_TRY(code, row.trace->trace().get_code(*row.fault->code));
  const ResolvedSourceLine& location = row.trace->get_source_line({*row.fault->code, code, *row.fault->instruction});
  if (location.file == row.fault->file || !row.fault->lane) return null_if_empty(location.function);
  // The fault has the line of a caller, because it lies in a function of CUDA's that was not inlined.
  CUDARR_TRY(cursor, Cursor::open(row.trace->trace(), *row.fault->position));
  CUDARR_TRY(stack, compute_backtrace(cursor, *row.fault->lane));
  const auto user_frame = std::ranges::find(stack.frames, row.fault->file, &Frame::file);
  return user_frame != stack.frames.end() ? Cell(std::move(user_frame->function)) : Cell();
}

Table make_faults_table() {
  using Row = FaultRow;
  auto fields = make_list_fields<Row>();
  fields.add(kRun, [](Row& row) { return row.fault->run; });
  fields.add({"kind", kText, "As the report names it, such as `illegal address`, `assert` or `hang`"},
             [](Row& row) { return to_string(row.fault->kind); });
  fields.add(kKernel, [](Row& row) {
    return row.fault->kernel ? null_if_empty(row.trace->get_kernel_name(*row.fault->kernel)) : Cell();
  });
  fields.add(kLaunch, [](Row& row) { return row.fault->launch; });
  fields.add_xyz(kBlock, [](Row& row) { return row.fault->block; });
  fields.add_xyz(kThread, [](Row& row) { return row.fault->thread; });
  fields.add(kAddress,
             [](Row& row) { return row.fault->location.transform([](MemoryLocation at) { return at.address; }); });
  fields.add(kSize, [](Row& row) { return row.fault->size; });
  fields.add(kSpace, [](Row& row) { return make_space_cell(row.fault->space); });
  fields.add(kAccess, [](Row& row) { return row.fault->access ? Cell(to_string(*row.fault->access)) : Cell(); });
  fields.add(kFunction, read_fault_function);
  fields.add(kFile, [](Row& row) { return null_if_empty(row.fault->file); });
  fields.add(kLine, [](Row& row) { return null_if_zero(row.fault->line); });
  fields.add({"message", kText, "The condition of a failed assert"},
             [](Row& row) { return null_if_empty(row.fault->message); });
  fields.add({"signature", kText, "The same for the same bug across runs, addresses and machines"},
             [](Row& row) { return compute_signature(row.trace->trace(), *row.fault); });
  add_allocation_columns(fields, [](Row& row) -> Result<std::optional<AllocationPosition>> {
    const Fault& fault = *row.fault;
    if (!fault.location || fault.location->space != Space::kGlobal) return std::nullopt;
    return row.trace->find_allocation_position(fault.run, fault.launch, fault.location->address);
  });
  fields.add(kStep, read_fault_step);
  fields.add(kWarp, [](Row& row) {
    return row.fault->position ? Cell(row.trace->trace().warp(row.fault->position->warp).index) : Cell();
  });
  fields.add(kWarpId, [](Row& row) { return row.fault->position ? Cell(row.fault->position->warp) : Cell(); });
  fields.add(kLane, [](Row& row) { return row.fault->lane; });
  fields.add(kCode, [](Row& row) { return row.fault->code; });
  fields.add(kInstruction, [](Row& row) { return row.fault->instruction; });
  fields.add({"unknown_reason", kText, "Why the thread, the address or the kernel is unknown"},
             [](Row& row) { return row.fault->unknown_thread.transform(format_unknown_thread); });
  return make_list_table("faults", "A thread that faulted, failed an assert or hung", std::move(fields),
                         load_fault_rows);
}

struct WarpRow {
  OpenTrace* trace;
  WarpId warp_id;

  const Warp& warp() const { return trace->trace().warp(warp_id); }
  uint64_t get_step_count() const { return trace->trace().step_count(warp_id); }
  Cell get_step_index(uint64_t step) const {
    return get_step_count() == 0 ? Cell() : Cell(trace->trace().get_step_number({warp_id, WarpStep(step)}));
  }
};

Result<std::vector<WarpRow>> load_warp_rows(OpenTrace& trace) {
  std::vector<WarpRow> rows;
  for (const WarpId warp : trace.trace().get_ordered_warps()) rows.push_back({&trace, warp});
  return rows;
}

Table make_warps_table() {
  using Row = WarpRow;
  auto fields = make_list_fields<Row>();
  add_warp_columns(fields);
  fields.add(kWarpId, [](Row& row) { return row.warp_id; });
  fields.add(kDevice, [](Row& row) { return row.warp().device; });
  fields.add(kCode, [](Row& row) { return row.warp().code; });
  fields.add({"threads", kInteger, "32, or fewer in the last warp of a block"},
             [](Row& row) { return row.warp().lanes().count(); });
  fields.add(kSteps, [](Row& row) { return row.get_step_count(); });
  fields.add({"first_step", kInteger, "The number of the first of them"},
             [](Row& row) { return row.get_step_index(0); });
  fields.add({"last_step", kInteger, "The number of the last; other warps' steps may lie between"},
             [](Row& row) { return row.get_step_index(row.get_step_count() - 1); });
  fields.add({"from_entry", kInteger, "1 if its steps start at the kernel's entry, 0 if older ones were lost"},
             [](Row& row) { return row.warp().from_entry; });
  fields.add({"stopped", kInteger, "1 if it had not exited when the GPU was stopped"}, [](Row& row) {
    return row.trace->trace().find_stopped_warp(row.warp_id).transform([](const StoppedWarp* found) {
      return found != nullptr;
    });
  });
  fields.add({"clock", kInteger, "The GPU's clock at its entry, in nanoseconds"},
             [](Row& row) { return row.warp().started; });
  return make_list_table("warps", "A recorded warp", std::move(fields), load_warp_rows);
}

struct InstructionRow {
  OpenTrace* trace;
  InstructionRef site;
  std::optional<KernelId> kernel;
};

Result<std::vector<InstructionRow>> load_instruction_rows(OpenTrace& opened) {
  const Trace& trace = opened.trace();
  std::vector<std::optional<KernelId>> kernels(trace.code_count());
  CUDARR_TRY(stops, trace.get_stops());
  for (const Stop& stop : stops)
    if (stop.orphan_code) kernels[stop.orphan_code->value] = stop.orphan_kernel;
  for (const Warp& warp : trace.warps()) kernels[warp.code.value] = warp.kernel;

  std::vector<InstructionRow> rows;
  for (CodeId id; id.value < trace.code_count(); id = id + 1) {
    CUDARR_TRY(code, trace.get_code(id));
    for (size_t index = 0; index < code->instructions.size(); ++index)
      rows.push_back({&opened, {id, code, InstructionIndex(index)}, kernels[id.value]});
  }
  return rows;
}

Table make_instructions_table() {
  using Row = InstructionRow;
  auto fields = make_list_fields<Row>();
  fields.add(kKernel,
             [](Row& row) { return row.kernel ? null_if_empty(row.trace->get_kernel_name(*row.kernel)) : Cell(); });
  add_source_location_columns(fields);
  add_instruction_columns(fields);
  add_assembly_columns(fields);
  return make_list_table("instructions", "A machine instruction, run or not", std::move(fields), load_instruction_rows);
}

struct SourceRow {
  const SourceFile* file;
  uint32_t line;
  std::string_view text;
};

Result<std::vector<SourceRow>> load_source_rows(OpenTrace& trace) {
  CUDARR_TRY(files, trace.trace().get_sources());
  std::vector<SourceRow> rows;
  std::set<std::string_view> listed_paths;  // Each run of a trace may have added the file.
  for (const SourceFile& file : files) {
    if (!listed_paths.insert(file.path).second) continue;
    const uint32_t line_count = trace.trace().count_source_lines(file.path);
    for (uint32_t line = 1; line <= line_count; ++line)
      if (const auto text = trace.trace().get_source_line(file.path, line)) rows.push_back({&file, line, *text});
  }
  return rows;
}

Table make_sources_table() {
  using Row = SourceRow;
  auto fields = make_list_fields<Row>();
  fields.add(kFile, [](Row& row) -> Cell { return row.file->path; });
  fields.add(kLine, [](Row& row) { return row.line; });
  fields.add(kSourceText, [](Row& row) { return row.text; });
  fields.add({"edited", kInteger, "1 if the file had changed since it was compiled"},
             [](Row& row) { return row.file->edited; });
  return make_list_table("sources", "A line of source code", std::move(fields), load_source_rows);
}

Table make_stats_table() {
  auto fields = make_list_fields<Loss>();
  fields.add(kRun, [](Loss& loss) { return loss.run; });
  fields.add({"name", kText, "Such as `blocks_not_kept` or `history_wrapped`"},
             [](Loss& loss) -> Cell { return std::string(loss.name()); });
  fields.add({"count", kInteger, "How many"}, [](Loss& loss) { return loss.count; });
  fields.add({"detail", kText, "What is missing, why, and how to record it"},
             [](Loss& loss) { return null_if_empty(loss.detail); });
  fields.add({"severity", kText, "`warning` if the report states it too, otherwise `info`"},
             [](Loss& loss) -> Cell { return to_string(loss.severity()); });
  return make_list_table(
      "stats", "Something that was not recorded, or was lost", std::move(fields),
      +[](OpenTrace& trace) { return find_missing_data(trace.trace()); });
}

}  // namespace

std::vector<Table> make_device_tables() {
  return {make_faults_table(), make_warps_table(), make_instructions_table(), make_sources_table(), make_stats_table()};
}

}  // namespace cudarr::sql
