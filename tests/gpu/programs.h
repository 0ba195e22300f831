// The CUDA programs that the tests record. Each is compiled once, into build/gpu/, whichever shard gets there first.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/child.h"

namespace cudarr::test {

// These two also work where the built tests have been copied to another machine and run from the repository's root.
std::filesystem::path get_repository_path(std::string_view relative);
std::filesystem::path get_executable_build_path(std::string_view relative);

enum class Build : uint8_t { kOptimised, kDebug };

inline std::string get_build_suffix(Build build) { return build == Build::kDebug ? "_G" : ""; }

class Program {
 public:
  // `source` is under tests/, without ".cu".
  static Program from_file(const std::string& source, Build build = Build::kOptimised);
  static Program from_text(const std::string& name, std::string text, Build build);
  static const std::vector<Program>& all() { return get_registry(); }

  const std::string& name() const { return name_; }
  std::string binary() const;  // Compiles it if need be.
  // The line of the comment "// MARK ..." that has this word.
  unsigned find_marked_line(std::string_view mark, std::string_view word) const;

 private:
  static std::vector<Program>& get_registry();
  Program(const std::string& name, Build build);
  Program register_program() const;

  std::string name_;
  Words sources_, flags_;
  std::optional<std::string> text_;
};

}  // namespace cudarr::test
