// A table is declared once: its columns, what they mean, how each is read, and which conditions it can use. SQLite's
// view of it, `.schema`, completion, the hints in errors, the export and the manual all follow from that.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/result.h"
#include "query/cell.h"
#include "query/filter.h"

namespace cudarr::sql {

class OpenTrace;

enum class ColumnType : uint8_t {
  kInteger,
  kBits,
  kReal,
  kText,
  kBlob
};  // Bits are integers best read in hexadecimal.

struct Column {
  std::string name;
  ColumnType type = ColumnType::kInteger;
  std::string description;
  Pushdown pushdown = Pushdown::kNone;
};

// Iterates over the rows of one trace, and may then be started again, on that trace or another.
class Scan {
 public:
  virtual ~Scan() = default;

  // `filter` must remain valid until the next start.
  virtual Result<> start(const std::shared_ptr<OpenTrace>& trace, const Filter& filter) = 0;
  virtual Result<bool> next() = 0;  // Goes to the first row too. False at the end.
  virtual Cell read_cell(size_t column) = 0;
  virtual Result<uint64_t> get_row_id() = 0;  // Of the row in its trace, whatever the filter.
  virtual double get_progress() const = 0;    // From 0 to 1.
};

struct Table {
  std::string name;
  std::string description;
  std::vector<Column> columns;     // Without `trace`, which every table has.
  double estimated_row_count = 0;  // For the query planner.
  std::function<std::unique_ptr<Scan>()> create_scan;
};

// Columns, each with the function that reads it from a row. A column that a query does not name is never read.
template <class Row>
struct Fields {
  using Reader = std::function<Cell(Row&)>;

  std::vector<Column> columns;
  std::vector<Reader> readers;
  Pushdown pushdown = Pushdown::kNone;  // Of the columns that are added next.

  void add(Column column, Reader reader) {
    column.pushdown = pushdown;
    columns.push_back(std::move(column));
    readers.push_back(std::move(reader));
  }

  // NAME_x, NAME_y and NAME_z, from a function that gives a Dim3 or an optional one.
  template <class ReadDim3>
  void add_xyz(const Column& column, ReadDim3 read) {
    for (const auto& [axis, member] : {std::pair{'x', &Dim3::x}, {'y', &Dim3::y}, {'z', &Dim3::z}})
      add({column.name + '_' + axis, column.type, column.description + axis}, [read, member](Row& row) {
        const std::optional<Dim3> coordinates = read(row);
        return coordinates ? Cell((*coordinates).*member) : Cell();
      });
  }
};

// The tables by family.
std::vector<Table> make_host_tables();
std::vector<Table> make_device_tables();
std::vector<Table> make_step_tables();

}  // namespace cudarr::sql
