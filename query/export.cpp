#include "query/export.h"

#include "common/output_file.h"
#include "query/schema.h"
#include "query/sqlite.h"

namespace cudarr::sql {
namespace {

constexpr uint64_t kRowsBetweenReports = 16384;

class Exporter {
 public:
  Exporter(TraceSet& traces, sqlite3* connection, const std::function<void(const ExportProgress&)>& report)
      : traces_(traces), connection_(connection), on_progress_(report) {}

  Result<uint64_t> run() {
    // No journal: a file that was not finished is removed.
    std::string schema = "PRAGMA journal_mode = OFF; BEGIN;\n";
    for (const Relation& relation : get_relations(traces_.is_multiple()))
      if (!relation.is_view) schema += format_create_table(relation);
    for (const View& view : get_views()) schema += format_create_view(view, traces_.is_multiple());
    CUDARR_CHECK(execute(connection_, schema));
    for (size_t index = 0; index < traces_.size(); ++index) CUDARR_CHECK(copy_trace(index));
    CUDARR_CHECK(execute(connection_, "COMMIT"));
    return progress_.row_count;
  }

 private:
  Result<> copy_trace(size_t index) {
    progress_.trace = index;
    const auto trace = traces_.open(index);
    if (!trace) return traces_.skip_unreadable_trace(index, trace.error());
    for (const Table& table : get_tables()) CUDARR_CHECK(copy_table(*trace, table));
    return {};
  }

  Result<> copy_table(const std::shared_ptr<OpenTrace>& trace, const Table& table) {
    progress_.table = table.name;
    CUDARR_TRY(insert, prepare_insert(table));
    const Filter all;
    const auto scan = table.create_scan();
    if (const auto started = scan->start(trace, all); !started) return skip_unreadable_trace(started.error());
    for (uint64_t row = 0;; ++row, ++progress_.row_count) {
      if (row % kRowsBetweenReports == 0) CUDARR_CHECK(report_progress(*scan));
      const Result<bool> found = scan->next();
      if (!found) return skip_unreadable_trace(found.error());
      if (!*found) return {};
      CUDARR_CHECK(copy_row(*scan, table.columns.size(), insert.get()));
    }
  }

  Result<Statement> prepare_insert(const Table& table) {
    std::string text = format_text("INSERT INTO {} VALUES ({}?", table.name, traces_.is_multiple() ? "?, " : "");
    for (size_t i = 1; i < table.columns.size(); ++i) text += ", ?";
    sqlite3_stmt* prepared = nullptr;
    CUDARR_CHECK(
        check_status(connection_, sqlite3_prepare_v2(connection_, (text + ')').c_str(), -1, &prepared, nullptr)));
    return Statement(prepared);
  }

  Result<> copy_row(Scan& scan, size_t column_count, sqlite3_stmt* insert) {
    int parameter = 1;
    if (traces_.is_multiple())
      CUDARR_CHECK(check_status(connection_, bind_cell(insert, parameter++, traces_.name(progress_.trace))));
    for (size_t column = 0; column < column_count; ++column) {
      const Cell cell = scan.read_cell(column);
      if (const auto* error = cell.as<Error>()) CUDARR_CHECK(skip_unreadable_trace(*error));
      CUDARR_CHECK(check_status(connection_, bind_cell(insert, parameter++, cell)));
    }
    sqlite3_step(insert);
    return check_status(connection_, sqlite3_reset(insert));
  }

  Result<> report_progress(const Scan& scan) {
    if (traces_.is_interrupted()) return fail("{}", kInterruptedMessage);
    progress_.fraction = scan.get_progress();
    if (on_progress_) on_progress_(progress_);
    return {};
  }

  Result<> skip_unreadable_trace(const Error& error) { return traces_.skip_unreadable_trace(progress_.trace, error); }

  TraceSet& traces_;
  sqlite3* connection_;
  const std::function<void(const ExportProgress&)>& on_progress_;
  ExportProgress progress_;
};

}  // namespace

Result<uint64_t> export_database(TraceSet& traces, const std::filesystem::path& path,
                                 const std::function<void(const ExportProgress&)>& on_progress) {
  static constexpr FileKind kDatabaseFile = {"a database"};
  OutputTarget target{path, &kDatabaseFile};
  for (size_t index = 0; index < traces.size(); ++index) target.originals.emplace_back(traces.name(index));
  CUDARR_TRY(file, OutputFile::create(std::move(target)));
  // To SQLite, names such as "file:x" are not those of files.
  const Result<uint64_t> rows =
      open_connection("." / file.temporary_path()).and_then([&](const Connection& connection) {
        return Exporter(traces, connection.get(), on_progress).run();
      });
  if (!rows) return fail("cannot export to {}: {}", path.string(), rows.error().message);
  CUDARR_CHECK(file.commit());
  return rows;
}

}  // namespace cudarr::sql
