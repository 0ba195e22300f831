// The base of tests that record on a real GPU. A test that fails prints every command that it ran, with its output.
//
// CUDARR names another cudarr than the one built. CUDARR_TIMEOUT_SCALE multiplies the timeouts.
#pragma once

#include <gtest/gtest.h>

#include "tests/gpu/programs.h"
#include "tests/support/sql_rows.h"

namespace cudarr::test {

struct Recorded : ProcessResult {
  std::string trace;

  std::string sql(std::string_view query) const { return Queries({trace}).text(query); }
  bool has_loss(std::string_view loss) const {
    return sql(format_text("select count(*) from stats where name = '{}'", loss)) != "0";
  }
};

class OnGpu : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  std::chrono::seconds get_timeout() const;
  ProcessResult finish(ChildProcess& child);
  ProcessResult run(const Words& command, std::string_view input = {});

  // `cudarr record`, into a new file of build/gpu/traces/, which `trace` is set to.
  Words make_record_command(const Words& options, const Words& command, std::string& trace);
  Recorded record(const Words& options, const Words& command, std::string_view input = {});
  // For a program that checks its own results. Starting CUDA is most of what a test costs.
  Recorded record_correct(const Words& options, const Words& command);
  // It must also print the same as it does natively.
  Recorded record_like_native(const Words& options, const Words& command);

  static void expect_every_kernel_traced(const Recorded& recorded);
  static void expect_no_false_positive(const Recorded& recorded);
  static void expect_full_histories(const Recorded& recorded);
  static void expect_trusted_history(const Recorded& recorded);

  std::chrono::seconds timeout_{30};

 private:
  std::string transcript_;
  unsigned trace_count_ = 0;
};

template <class Case>
class EachOnGpu : public OnGpu, public testing::WithParamInterface<Case> {};

// What every parameter of these tests starts with.
struct Named {
  std::string name;

  friend std::ostream& operator<<(std::ostream& out, const Named& named) { return out << named.name; }
};

}  // namespace cudarr::test
