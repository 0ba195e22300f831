// Finds and reads the sections of a core dump. A full GPU has a million, so only their keys are kept in memory.
#pragma once

#include <elf.h>

#include <cstring>
#include <optional>
#include <vector>

#include "postmortem/core_dump/dump_file.h"
#include "postmortem/core_dump/format.h"

namespace cudarr::core_dump {

bool is_dump_header(std::span<const uint8_t> prefix);

// A row of a table, as the parent of other sections. The default is the parent of the top-level sections.
struct RowId {
  uint32_t section = 0, row = 0;
};

// It lies within the file.
struct Section {
  uint32_t index = 0;
  uint64_t address = 0, offset = 0, size = 0, row_size = 0;
};

template <class Row>
struct Table {
  Section section;
  std::vector<Row> rows;

  RowId get_row_id(size_t row) const { return {section.index, static_cast<uint32_t>(row)}; }
};

// Error messages are clauses that follow the file's name.
class SectionReader {
 public:
  static Result<SectionReader> open(const std::filesystem::path& path);

  size_t count_sections(SectionType type) const;
  Result<std::optional<Section>> find_section(SectionType type, RowId parent) const;
  Result<std::vector<Section>> list_sections(SectionType type) const;  // The top-level ones.

  // Fails unless `section` contains the range.
  Result<> read_bytes(const Section& section, uint64_t offset, std::span<uint8_t> bytes) const;
  // The first `max_size` bytes of a section; none if it is absent.
  Result<Bytes> read_section(SectionType type, RowId parent, size_t max_size) const;
  std::string read_string(uint64_t offset) const;  // From .strtab; empty if there is none.

  // An absent table has no rows.
  template <class Row>
  Result<Table<Row>> read_table(RowId parent) const {
    Table<Row> table;
    CUDARR_TRY(bytes, read_rows(Row::kType, parent, Row::kMinSize, Row::kMaxCount, table.section));
    for (size_t offset = 0; offset < bytes.size(); offset += table.section.row_size)
      std::memcpy(static_cast<void*>(&table.rows.emplace_back()), &bytes[offset],
                  std::min<size_t>(sizeof(Row), table.section.row_size));
    return table;
  }

 private:
  struct Key {
    SectionType type = SectionType::kSms;
    uint32_t parent_section = 0, parent_row = 0, index = 0;

    auto operator<=>(const Key&) const = default;
  };

  explicit SectionReader(std::unique_ptr<DumpFile> file) : file_(std::move(file)) {}
  Result<> build_index();
  Result<uint64_t> read_section_count();
  Result<Section> get_section(uint32_t index) const;
  std::span<const Key> find_keys(SectionType type, RowId parent) const;
  Result<Bytes> read_rows(SectionType type, RowId parent, size_t min_row_size, size_t max_row_count,
                          Section& section) const;

  std::unique_ptr<DumpFile> file_;
  uint64_t table_offset_ = 0;
  uint32_t name_section_ = 0;
  std::optional<uint32_t> string_section_;
  std::vector<Key> keys_;  // Sorted.
};

}  // namespace cudarr::core_dump
