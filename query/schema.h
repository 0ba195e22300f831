// All tables and views.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "query/table.h"

namespace cudarr::sql {

// A summary with a row for each source line of each kernel. It uses plain SQL only, so that an export can hold it.
struct View {
  struct Measure {
    Column column;
    std::string aggregate;
  };
  std::string name;
  std::string description;
  std::string from_clause;  // A table, and a WHERE clause if it needs one.
  std::vector<Measure> measures;
  std::string condition;  // The condition on the measures for a line to be listed.
  std::string sort_key;   // Lines are sorted by this expression, in descending order.
};

// A table or a view, as a user sees it.
struct Relation {
  std::string name;
  std::string description;
  std::vector<Column> columns;
  bool is_view = false;
};

std::span<const Table> get_tables();
std::span<const View> get_views();
std::vector<Relation> get_relations(bool multiple_traces);

std::string_view get_type_name(const Column& column);  // "INTEGER"
std::string format_create_view(const View& view, bool multiple_traces);
std::string format_create_table(const Relation& relation);  // With its descriptions as comments.

// For `.tables`, and for `.schema` with or without a name.
std::string list_relations();
Result<std::string> describe_relations(std::string_view name, bool multiple_traces);

}  // namespace cudarr::sql
