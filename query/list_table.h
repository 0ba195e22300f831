// Tables whose rows are objects that a Trace already holds in memory. A condition on any column uses an index, which is
// built when it is first needed, so that joins do not take quadratic time.
#pragma once

#include "query/table.h"

namespace cudarr::sql {

struct RowList {
  size_t size = 0;
  std::function<Cell(size_t row, size_t column)> cell;
};

Table make_list_table(std::string name, std::string description, std::vector<Column> columns,
                      std::function<Result<RowList>(OpenTrace&)> load);

template <class Row>
Fields<Row> make_list_fields() {
  return {.pushdown = Pushdown::kLookup};
}

template <class Row>
Table make_list_table(std::string name, std::string description, Fields<Row> fields,
                      Result<std::vector<Row>> (*load)(OpenTrace&)) {
  // A table lives as long as the program, so its lists may point at its readers.
  return make_list_table(std::move(name), std::move(description), std::move(fields.columns),
                         [readers = std::move(fields.readers), load](OpenTrace& trace) -> Result<RowList> {
                           CUDARR_TRY(rows, load(trace));
                           const size_t size = rows.size();
                           return RowList{size, [&readers, rows = std::move(rows)](size_t row, size_t column) mutable {
                                            return readers[column](rows[row]);
                                          }};
                         });
}

}  // namespace cudarr::sql
