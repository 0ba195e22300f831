#include "query/schema.h"

#include <sqlite3.h>

#include <algorithm>
#include <iterator>

#include "query/columns.h"

namespace cudarr::sql {
namespace {

std::vector<Table> make_tables() {
  std::vector<Table> all;
  for (const auto family : {make_host_tables, make_device_tables, make_step_tables})
    std::ranges::move(family(), std::back_inserter(all));
  return all;
}

View make_excess_transactions_view(std::string name, std::string description, std::string_view space) {
  return {std::move(name),
          std::move(description),
          format_text("requests WHERE space = '{}' AND transactions IS NOT NULL", space),
          {{{"requests", kInteger, "How many requests the line made"}, "count(*)"},
           {{"transactions", kInteger, "The sum over those requests"}, "sum(transactions)"},
           {{"ideal_transactions", kInteger, "The sum over those requests"}, "sum(ideal_transactions)"}},
          "transactions > ideal_transactions",
          "transactions - ideal_transactions"};
}

std::vector<View> make_views() {
  const View::Measure mean_lanes{{"mean_lanes", kReal, "The mean number of active lanes"}, "round(avg(lanes), 1)"};
  return {
      {"hot_lines",
       "Source lines by the number of steps that they took",
       "steps",
       {{kSteps, "count(*)"}, mean_lanes},
       "steps > 0",
       "steps"},
      {"divergence",
       "Source lines at which the lanes of a warp diverged",
       "steps WHERE flow IN ('branch', 'call', 'return', 'exit')",
       {{{"branches", kInteger, "How many branches, calls, returns and exits the line ran"}, "count(*)"},
        {{"diverged", kInteger, "How many of them split the warp"}, "sum(diverges)"},
        mean_lanes},
       "diverged > 0",
       "diverged"},
      make_excess_transactions_view("uncoalesced",
                                    "Source lines whose global accesses used more sectors than they needed", "global"),
      make_excess_transactions_view("bank_conflicts", "Source lines whose shared accesses had bank conflicts",
                                    "shared"),
  };
}

std::string format_relation(const Relation& relation, std::string_view keyword) {
  std::string text = format_text("CREATE {} {} (  -- {}\n", keyword, relation.name, relation.description);
  for (const Column& column : relation.columns) {
    const bool last = &column == &relation.columns.back();
    text += format_text("  {:30} -- {}\n", format_text("{} {}{}", column.name, get_type_name(column), last ? "" : ","),
                        column.description);
  }
  return text + ");\n";
}

}  // namespace

std::span<const Table> get_tables() {
  static const std::vector<Table> kTables = make_tables();
  return kTables;
}

std::span<const View> get_views() {
  static const std::vector<View> kViews = make_views();
  return kViews;
}

std::vector<Relation> get_relations(bool multiple_traces) {
  std::vector<Relation> all;
  for (const Table& table : get_tables()) all.push_back({table.name, table.description, table.columns});
  for (const View& view : get_views()) {
    all.push_back({view.name, view.description, {kKernel, kFile, kLine}, true});
    for (const View::Measure& measure : view.measures) all.back().columns.push_back(measure.column);
    all.back().columns.push_back(kSourceText);
  }
  if (multiple_traces)
    for (Relation& relation : all) relation.columns.insert(relation.columns.begin(), kTraceColumn);
  return all;
}

std::string_view get_type_name(const Column& column) {
  if (column.type == kText) return "TEXT";
  if (column.type == kReal) return "REAL";
  return column.type == kBlob ? "BLOB" : "INTEGER";
}

std::string format_create_view(const View& view, bool multiple_traces) {
  std::string measures;
  for (const auto& [column, aggregate] : view.measures) measures += format_text(", {} AS {}", aggregate, column.name);
  return format_text(
      "CREATE VIEW {0} AS SELECT summary.*, sources.text\n"
      "FROM (SELECT {1}kernel, file, line{2} FROM {3} GROUP BY {1}kernel, file, line) AS summary\n"
      "LEFT JOIN sources USING ({1}file, line) WHERE {4} ORDER BY {5} DESC, {1}kernel, file, line;\n",
      view.name, multiple_traces ? "trace, " : "", measures, view.from_clause, view.condition, view.sort_key);
}

std::string format_create_table(const Relation& relation) { return format_relation(relation, "TABLE"); }

std::string list_relations() {
  std::string text;
  for (const Relation& relation : get_relations(false))
    text += format_text("{:17}{}{}\n", relation.name, relation.description, relation.is_view ? " (view)" : "");
  return text;
}

Result<std::string> describe_relations(std::string_view name, bool multiple_traces) {
  std::string text;
  for (const Relation& relation : get_relations(multiple_traces))
    if (name.empty() || sqlite3_stricmp(std::string(name).c_str(), relation.name.c_str()) == 0)
      text += format_relation(relation, relation.is_view ? "VIEW" : "TABLE");
  if (text.empty()) return fail("no such table: {}\n{}", name, list_relations());
  return text;
}

}  // namespace cudarr::sql
