// .debug_line, with NVIDIA's opcodes for inlined calls, which libdw gets wrong after a table's first function.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "common/byte_reader.h"
#include "sass/code.h"

namespace cudarr {

struct LineRow {
  DeviceAddress address;
  uint32_t file = 0;  // From 1, into LineSequence::files.
  uint32_t line = 0;
  std::optional<uint32_t> caller;  // An earlier row: where the function that holds this line was inlined.
  std::string_view inlined;        // That function's symbol, if known.
};

// The rows of one code section, in order of address. Of rows at one address the last is the innermost.
struct LineSequence {
  std::span<const CodeFile> files;
  std::vector<LineRow> rows;
};

class LineTables {
 public:
  // Finds where each sequence lies. The sections must be relocated, and outlive this.
  LineTables(std::span<const uint8_t> debug_line, std::span<const uint8_t> debug_str);

  // The sequences that begin in that range, in order.
  std::vector<LineSequence> find_sequences(DeviceAddress start, uint64_t size) const;

 private:
  struct Table {
    uint8_t instruction_size = 1;
    int8_t line_base = 0;
    uint8_t line_range = 1;
    std::span<const uint8_t> operand_counts;  // Of each standard opcode, from 1.
    std::vector<CodeFile> files;
    uint64_t names_start = 0;  // In .debug_str.
    uint64_t names_size = 0;
    bool names_known = true;
  };
  struct SequenceStart {
    size_t table;
    ByteReader program;
  };
  class Machine;

  void index_table(ByteReader unit);
  void rebase_names();

  std::span<const uint8_t> names_;
  std::vector<Table> tables_;
  std::map<DeviceAddress, SequenceStart> starts_;
};

}  // namespace cudarr
