// Reading commands: from a terminal with editing, history and completion, from a pipe, or from a file.
#pragma once

#include <csignal>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/result.h"

namespace cudarr {

// During its lifetime, Ctrl-C sets a flag that long work polls, and does not end the program.
class InterruptCatcher {
 public:
  InterruptCatcher();
  InterruptCatcher(const InterruptCatcher&) = delete;
  InterruptCatcher& operator=(const InterruptCatcher&) = delete;
  ~InterruptCatcher();

  static bool interrupted();                      // Since the last Prompt::read() returned.
  static void set_interrupted(bool interrupted);  // For an editor, which has no Ctrl-C. From any thread.

 private:
  struct sigaction previous_ = {};
};

// The completions that may replace the last `replaced_length` characters before the cursor.
struct Completion {
  size_t replaced_length = 0;
  std::vector<std::string> candidates;  // In any order. Those that do not begin with the replaced text are dropped.
};

struct PromptLine {
  enum class Kind : uint8_t { kText, kCancelled, kEnd };  // Ctrl-C cancels a line; Ctrl-D ends the input.
  Kind kind = Kind::kEnd;
  std::string text;  // Without its line end, or a BOM.
};

// Reads standard input. It shows a prompt, edits and catches Ctrl-C only if both it and standard output are terminals.
class Prompt {
 public:
  using Completer = std::function<Completion(std::string_view before_cursor)>;

  explicit Prompt(Completer completer = {});
  ~Prompt();

  bool interactive() const { return editor_ != nullptr; }
  PromptLine read(std::string_view prompt);

 private:
  class Editor;
  std::unique_ptr<Editor> editor_;
  bool after_carriage_return_ = false;
};

// Removes a BOM, and replaces each CRLF and each lone CR with LF.
std::string normalize_script(std::string_view text);
// The normalized text of a file of commands.
Result<std::string> read_script(const std::filesystem::path& path);

// Whether standard output is a terminal that shows colour, and NO_COLOR is not set.
bool output_supports_color();

}  // namespace cudarr
