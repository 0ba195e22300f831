#include "postmortem/source_directory.h"

#include <gtest/gtest.h>

#include "common/system.h"
#include "tests/support/must.h"

namespace cudarr {
namespace {

class SourceDirectoryTest : public testing::Test {
 protected:
  // The file's text is its own path.
  void add_file(const std::string& relative_path) const {
    std::filesystem::create_directories((directory_.path() / relative_path).parent_path());
    test::value_or_throw(write_file(directory_.path() / relative_path, relative_path));
  }

  std::optional<SourceFile> find_source(const CodeFile& file) const {
    return test::value_or_throw(SourceDirectory::open(directory_.path() / "root")).find_source(file);
  }

  TemporaryDirectory directory_ = TemporaryDirectory::create().value();
};

TEST_F(SourceDirectoryTest, ChoosesTheLongestSuffix) {
  add_file("root/kernel.cu");
  add_file("root/src/kernel.cu");
  EXPECT_EQ(find_source({"/build/src/kernel.cu"})->text, "root/src/kernel.cu");
  EXPECT_EQ(find_source({"/build/other/kernel.cu"})->text, "root/kernel.cu");
  EXPECT_EQ(find_source({"/home/.cache/../.cache/src/kernel.cu"})->text, "root/src/kernel.cu");
  EXPECT_EQ(find_source({"../kernel.cu"})->path, "../kernel.cu");
  EXPECT_FALSE(find_source({"kernel.cu", 14, 1})->edited);
  EXPECT_TRUE(find_source({"kernel.cu", 15})->edited);
}

TEST_F(SourceDirectoryTest, ReadsNothingOutsideAndNothingHidden) {
  for (const char* path : {"outside.cu", "root2/sibling.cu", "root/.env", "root/.git/config"}) add_file(path);
  const std::filesystem::path root = directory_.path() / "root";
  std::filesystem::create_symlink("../outside.cu", root / "link.cu");
  std::filesystem::create_directory_symlink("../root2", root / "linked");
  std::filesystem::create_symlink(".env", root / "hidden.cu");
  for (const std::string path : {"../outside.cu", "a/../../outside.cu", "../root2/sibling.cu", "link.cu",
                                 "linked/sibling.cu", ".env", ".git/config", "hidden.cu", "", "/", ".."})
    EXPECT_FALSE(find_source({path})) << path;
  EXPECT_FALSE(find_source({directory_.path() / "outside.cu"}));
}

TEST_F(SourceDirectoryTest, RequiresADirectory) {
  add_file("root");
  EXPECT_TRUE(SourceDirectory::open(directory_.path() / "root").error().message.ends_with("it is not a directory"));
}

}  // namespace
}  // namespace cudarr
