#include "cubin/line_table.h"

#include <dwarf.h>

#include <algorithm>
#include <string>

#include "common/path_text.h"
#include "cubin/elf_image.h"

namespace cudarr {
namespace {

constexpr uint8_t kInlinedCall = 0x90;  // An extended opcode: the call's row in this sequence, from 1, and a name.
constexpr uint8_t kSetInlinedName = 0x91;

std::vector<CodeFile> read_files(ByteReader& header) {
  std::vector<std::string_view> directories;
  for (auto directory = header.read_string(); !directory.empty(); directory = header.read_string())
    directories.push_back(directory);
  std::vector<CodeFile> files;
  for (auto name = header.read_string(); !name.empty(); name = header.read_string()) {
    CodeFile file{.path = std::string(name)};
    const uint64_t directory = header.read_uleb() - 1;
    if (!name.starts_with('/') && directory < directories.size()) {
      const std::string_view prefix = directories[directory];
      file.path.insert(0, std::string(prefix) + (prefix.ends_with('/') ? "" : "/"));
    }
    file.path = decode_ptx_path(file.path);
    file.modified = header.read_uleb();
    file.size = header.read_uleb();
    files.push_back(std::move(file));
  }
  return files;
}

}  // namespace

// Runs the program of one sequence.
class LineTables::Machine {
 public:
  struct Row {
    uint64_t address = 0;
    uint32_t file = 1;
    uint32_t line = 1;
    uint64_t call = 0;
    uint64_t name = 0;
  };

  static std::vector<Row> run(const Table& table, ByteReader& program) {
    Machine machine(table, program);
    while (!program.at_end() && machine.execute_opcode()) {
    }
    return std::move(machine.rows_);
  }

 private:
  Machine(const Table& table, ByteReader& program) : table_(table), program_(program) {}

  // False at the end of the sequence.
  bool execute_opcode() {
    const auto opcode = program_.read<uint8_t>();
    if (opcode == 0) return execute_extended(ByteReader(program_.read_bytes(program_.read_uleb())));
    if (opcode <= table_.operand_counts.size()) {
      execute_standard(opcode);
      return true;
    }
    advance(adjust_special_opcode(opcode) / table_.line_range);
    row_.line += table_.line_base + (adjust_special_opcode(opcode) % table_.line_range);
    rows_.push_back(row_);
    return true;
  }

  void execute_standard(uint8_t opcode) {
    switch (opcode) {
      case DW_LNS_copy:
        rows_.push_back(row_);
        break;
      case DW_LNS_advance_pc:
        advance(program_.read_uleb());
        break;
      case DW_LNS_advance_line:
        row_.line += static_cast<uint32_t>(program_.read_sleb());
        break;
      case DW_LNS_set_file:
        row_.file = program_.read_uleb();
        break;
      case DW_LNS_const_add_pc:
        advance(adjust_special_opcode(255) / table_.line_range);
        break;
      case DW_LNS_fixed_advance_pc:
        row_.address += program_.read<uint16_t>();
        break;
      default:
        for (unsigned operand = 0; operand < table_.operand_counts[opcode - 1]; ++operand) program_.read_uleb();
    }
  }

  bool execute_extended(ByteReader operands) {
    const auto opcode = operands.read<uint8_t>();
    if (opcode == DW_LNE_set_address) row_.address = operands.read<uint64_t>();
    if (opcode == kInlinedCall) row_.call = operands.read_uleb();
    if (opcode == kInlinedCall || opcode == kSetInlinedName) row_.name = operands.read_uleb();
    return opcode != DW_LNE_end_sequence;
  }

  unsigned adjust_special_opcode(uint8_t opcode) const { return opcode - table_.operand_counts.size() - 1; }
  void advance(uint64_t instructions) { row_.address += instructions * table_.instruction_size; }

  const Table& table_;
  ByteReader& program_;
  Row row_;
  std::vector<Row> rows_;
};

LineTables::LineTables(std::span<const uint8_t> debug_line, std::span<const uint8_t> debug_str) : names_(debug_str) {
  for (ByteReader reader(debug_line); !reader.at_end();)
    index_table(ByteReader(reader.read_bytes(reader.read<uint32_t>())));
  rebase_names();
}

void LineTables::index_table(ByteReader unit) {
  const auto version = unit.read<uint16_t>();
  if (version < 2 || version > 4) return;
  ByteReader header(unit.read_bytes(unit.read<uint32_t>()));
  Table table;
  table.instruction_size = header.read<uint8_t>();
  header.read_bytes(version == 4 ? 2 : 1);  // Operations for each instruction, and is_stmt.
  table.line_base = header.read<int8_t>();
  table.line_range = header.read<uint8_t>();
  table.operand_counts = header.read_bytes(header.read<uint8_t>() - 1);
  table.files = read_files(header);
  if (header.failed() || table.line_range == 0) return;
  table.names_start = header.read<uint32_t>();  // Absent where nothing was inlined.

  std::optional<uint64_t> last_name;
  while (!unit.at_end()) {
    const SequenceStart start{tables_.size(), unit};
    const auto rows = Machine::run(table, unit);
    if (!rows.empty()) starts_.emplace(DeviceAddress(rows.front().address), start);
    for (const auto& row : rows)
      if (row.call != 0) last_name = std::max(last_name.value_or(0), row.name);
  }
  if (last_name) table.names_size = *last_name + 1;  // Up to the first letter of the last name, for now.
  tables_.push_back(std::move(table));
}

// The device linker joins the objects' .debug_str but leaves each table's start at 0. The starts follow from the names
// that each table uses, and are trusted only if those account for the entire section.
void LineTables::rebase_names() {
  if (std::ranges::any_of(tables_, &Table::names_start)) return;
  uint64_t next = 0;
  for (Table& table : tables_) {
    table.names_start = next;
    if (table.names_size > 0) next += table.names_size + read_string_at(names_, next + table.names_size - 1).size();
  }
  for (Table& table : tables_) table.names_known = next == names_.size() || tables_.size() == 1;
}

std::vector<LineSequence> LineTables::find_sequences(DeviceAddress start, uint64_t size) const {
  std::vector<LineSequence> found;
  for (auto at = starts_.lower_bound(start); at != starts_.end() && at->first - start < size; ++at) {
    const Table& table = tables_[at->second.table];
    ByteReader program = at->second.program;
    std::vector<LineRow> rows;
    for (const auto& row : Machine::run(table, program)) {
      LineRow decoded{.address = DeviceAddress(row.address), .file = row.file, .line = row.line};
      if (row.call != 0 && row.call <= rows.size()) {
        decoded.caller = row.call - 1;
        if (table.names_known) decoded.inlined = read_string_at(names_, table.names_start + row.name);
      }
      rows.push_back(decoded);
    }
    found.push_back({table.files, std::move(rows)});
  }
  return found;
}

}  // namespace cudarr
