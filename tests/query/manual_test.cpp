// Checks docs/query.md against the implementation. CUDARR_UPDATE_DOCS=1 rewrites its schema.
#include <gtest/gtest.h>

#include <cstdlib>

#include "common/system.h"
#include "query/functions.h"
#include "query/schema.h"
#include "tests/support/sql_rows.h"

namespace cudarr::test {
namespace {

const std::filesystem::path kManual = get_source_path("docs/query.md");

std::string format_column_row(const sql::Column& column) {
  return format_text("| `{}` | {} | {} |\n", column.name, sql::get_type_name(column), column.description);
}

std::string format_schema_markdown() {
  constexpr std::string_view kTableHeader = "| Column | Type | Meaning |\n|---|---|---|\n";
  const std::vector<sql::Relation> relations = sql::get_relations(false);
  std::map<std::string, int> uses;
  for (const sql::Relation& relation : relations)
    for (const sql::Column& column : relation.columns) ++uses[format_column_row(column)];

  std::string common, tables;
  for (const sql::Relation& relation : relations) {
    std::string shared, own;
    for (const sql::Column& column : relation.columns) {
      const std::string row = format_column_row(column);
      if (uses[row] == 1) own += row;
      if (uses[row] > 1) shared += (shared.empty() ? "" : ", ") + column.name;
      if (uses[row] > 1 && !common.contains(row)) common += row;
    }
    tables += format_text("\n### {}{}\n\n{}. Common columns: `{}`.\n", relation.name, relation.is_view ? " (view)" : "",
                          relation.description, shared);
    if (!own.empty()) tables += format_text("\n{}{}", kTableHeader, own);
  }
  std::string functions = "\n### Functions\n\n| Function | Gives |\n|---|---|\n";
  for (const sql::FunctionHelp& function : sql::get_function_help())
    functions += format_text("| `{}({})` | {} |\n", function.name, function.parameters, function.description);
  return format_text("\n\n### Common columns\n\n{}{}{}{}\n", kTableHeader, common, tables, functions);
}

TEST(SqlManual, HasTheSchema) {
  constexpr std::string_view kBegin = "CUDARR_UPDATE_DOCS=1 build/tests/query_tests -->",
                             kEnd = "<!-- End of generated";
  std::string page = read_file(kManual).value();
  ASSERT_TRUE(page.contains(kBegin) && page.contains(kEnd));
  const size_t begin = page.find(kBegin) + kBegin.size(), size = page.find(kEnd) - begin;
  if (std::getenv("CUDARR_UPDATE_DOCS") != nullptr)
    ASSERT_TRUE(write_file(kManual, page.replace(begin, size, format_schema_markdown())));
  else
    EXPECT_EQ(page.substr(begin, size), format_schema_markdown());
}

// Each begins with a comment that names the recording to try it on.
TEST(SqlManual, HasTenQueriesThatFindRows) {
  constexpr std::string_view kOpening = "```sql\n-- ";
  const std::string page = read_file(kManual).value();
  int count = 0;
  for (size_t at = page.find(kOpening); at != std::string::npos; at = page.find(kOpening, at), ++count) {
    at += kOpening.size();
    const size_t line_end = page.find('\n', at);
    const std::string query = page.substr(line_end, page.find("```", at) - line_end);
    const Rows rows = Queries({get_source_path(page.substr(at, line_end - at))})(query);
    ASSERT_FALSE(rows.empty()) << query;
    EXPECT_FALSE(rows.back().starts_with("error: ")) << query << rows.back();
  }
  EXPECT_EQ(count, 10);
}

}  // namespace
}  // namespace cudarr::test
