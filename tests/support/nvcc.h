// A base for tests that compile GPU code. They skip where there is no nvcc.
#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <vector>

#include "common/system.h"

namespace cudarr::test {

class WithNvcc : public testing::Test {
 protected:
  void SetUp() override {
    const auto version_output = run_program({"nvcc", "--version"});
    if (!version_output || version_output->status != 0) GTEST_SKIP() << "nvcc is not on the path";
  }

  // The output of a program that must succeed.
  static std::string run(const std::vector<std::string>& command) {
    const ProgramOutput output = run_program(command).value();
    EXPECT_EQ(output.status, 0) << output.err;
    return output.out;
  }

  std::filesystem::path compile(const std::filesystem::path& source, std::vector<std::string> command) const {
    auto cubin = directory_.path() / source.filename().replace_extension("cubin");
    command.insert(command.begin(), {"nvcc", "-cubin", source, "-o", cubin});
    run(command);
    return cubin;
  }

  TemporaryDirectory directory_ = TemporaryDirectory::create().value();
};

}  // namespace cudarr::test
