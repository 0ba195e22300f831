#include "query/list_table.h"

#include <map>

#include "query/open_trace.h"

namespace cudarr::sql {
namespace {

using Loader = std::function<Result<RowList>(OpenTrace&)>;

struct IndexedList {
  RowList rows;
  std::map<size_t, KeyIndex> indexes;

  const KeyIndex& get_index(size_t column) {
    return indexes.try_emplace(column, rows.size, [&](size_t row) { return rows.cell(row, column); }).first->second;
  }
};

class ListScan final : public Scan {
 public:
  explicit ListScan(const Loader& load) : load_(load) {}

  Result<> start(const std::shared_ptr<OpenTrace>& trace, const Filter& filter) override {
    std::any& cache_entry = trace->get_cache_entry(&load_);
    if (!cache_entry.has_value()) {
      CUDARR_TRY(rows, load_(*trace));
      cache_entry = IndexedList{std::move(rows)};
    }
    trace_ = trace;
    list_ = std::any_cast<IndexedList>(&cache_entry);

    const Condition* narrowest = nullptr;
    row_count_ = list_->rows.size;
    for (const Condition& condition : filter.conditions) {
      if (condition.pushdown != Pushdown::kLookup) continue;
      if (const size_t count = list_->get_index(condition.column).count(condition); count < row_count_) {
        row_count_ = count;
        narrowest = &condition;
      }
    }
    selected_rows_ =
        narrowest != nullptr ? list_->get_index(narrowest->column).find_rows(*narrowest) : std::vector<size_t>();
    returned_count_ = 0;
    return {};
  }

  Result<bool> next() override {
    if (returned_count_ == row_count_) return false;
    row_ = selected_rows_.empty() ? returned_count_ : selected_rows_[returned_count_];
    ++returned_count_;
    return true;
  }

  Cell read_cell(size_t column) override { return list_->rows.cell(row_, column); }
  Result<uint64_t> get_row_id() override { return row_; }
  double get_progress() const override {
    return row_count_ == 0 ? 1 : static_cast<double>(returned_count_) / row_count_;
  }

 private:
  const Loader& load_;
  std::shared_ptr<OpenTrace> trace_;  // Owns the list.
  IndexedList* list_ = nullptr;
  std::vector<size_t> selected_rows_;  // Empty for all rows.
  size_t row_count_ = 0;
  size_t returned_count_ = 0;
  size_t row_ = 0;
};

}  // namespace

Table make_list_table(std::string name, std::string description, std::vector<Column> columns, Loader load) {
  constexpr double kTypicalRows = 1000;
  return {std::move(name), std::move(description), std::move(columns), kTypicalRows,
          [load = std::move(load)] { return std::make_unique<ListScan>(load); }};
}

}  // namespace cudarr::sql
