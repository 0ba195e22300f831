#include "cli/prompt.h"

#include <histedit.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <clocale>
#include <cstdlib>
#include <iostream>
#include <utility>

#include "common/strings.h"
#include "common/system.h"
#include "common/text.h"

namespace cudarr {
namespace {

constexpr int kHistoryLines = 1000;
constexpr size_t kMaxCandidatesShown = 200;
constexpr size_t kListWidth = 80;

// A signal handler can reach nothing but a global.
std::atomic<int> interrupt_flag = 0;
std::atomic<bool> is_editing = false;

// A Ctrl-C that comes between two of libedit's reads interrupts neither. Alarms follow it until one does.
void on_interrupt(int) {
  constexpr useconds_t kAlarmInterval = 10'000;
  interrupt_flag = 1;
  if (is_editing) ualarm(kAlarmInterval, kAlarmInterval);  // NOLINT(bugprone-signal-handler): it is one system call.
}

std::string format_columns(const std::vector<std::string>& words) {
  const size_t shown = std::min(words.size(), kMaxCandidatesShown);
  const size_t width = std::ranges::max(words, {}, &std::string::size).size() + 2;
  const size_t columns = std::max<size_t>(kListWidth / width, 1);
  std::string text;
  for (size_t i = 0; i < shown; ++i) {
    const bool last = (i + 1) % columns == 0 || i + 1 == shown;
    text += last ? words[i] + '\n' : format_text("{:{}}", words[i], width);
  }
  if (shown < words.size()) text += format_text("and {} more\n", words.size() - shown);
  return text;
}

}  // namespace

InterruptCatcher::InterruptCatcher() {
  struct sigaction action = {};
  action.sa_handler = on_interrupt;
  action.sa_flags = SA_RESTART;  // Otherwise Ctrl-C during a write would leave std::cout failed for good.
  sigaction(SIGINT, &action, &previous_);
}

InterruptCatcher::~InterruptCatcher() { sigaction(SIGINT, &previous_, nullptr); }

bool InterruptCatcher::interrupted() { return interrupt_flag != 0; }
void InterruptCatcher::set_interrupted(bool interrupted) { interrupt_flag = interrupted ? 1 : 0; }

class Prompt::Editor {
 public:
  explicit Editor(Completer completer) : completer_(std::move(completer)) {
    std::setlocale(LC_CTYPE, "");  // libedit takes only characters that the locale knows.
    struct sigaction alarm = {};
    alarm.sa_handler = [](int) {};
    sigaction(SIGALRM, &alarm, nullptr);
    line_.reset(el_init("cudarr", stdin, stdout, stderr));
    history(history_.get(), &event_, H_SETSIZE, kHistoryLines);
    history(history_.get(), &event_, H_SETUNIQUE, 1);
    el_set(line_.get(), EL_CLIENTDATA, this);
    el_set(line_.get(), EL_EDITOR, "emacs");
    el_set(line_.get(), EL_SIGNAL, 1);
    el_set(line_.get(), EL_HIST, history, history_.get());
    el_set(line_.get(), EL_PROMPT, +[](EditLine* line) { return get_editor(line).prompt_.data(); });
    el_set(
        line_.get(), EL_ADDFN, "complete", "Complete a word",
        +[](EditLine* line, int) { return get_editor(line).complete(); });
    el_set(line_.get(), EL_BIND, "^I", "complete", nullptr);
    el_set(line_.get(), EL_BIND, "^R", "em-inc-search-prev", nullptr);
    el_set(line_.get(), EL_BIND, "^W", "ed-delete-prev-word", nullptr);
    el_set(line_.get(), EL_BIND, "\\e[3~", "ed-delete-next-char", nullptr);
  }

  PromptLine read(std::string_view prompt) {
    prompt_ = prompt;
    std::cout.flush();
    interrupt_flag = 0;
    int length = 0;
    is_editing = true;
    const char* typed = el_gets(line_.get(), &length);
    is_editing = false;
    ualarm(0, 0);
    const bool cancelled = interrupt_flag != 0;
    interrupt_flag = 0;
    if (typed == nullptr) {
      std::cout << '\n';
      return {cancelled ? PromptLine::Kind::kCancelled : PromptLine::Kind::kEnd};
    }
    std::string text = typed;
    if (text.ends_with('\n')) text.pop_back();
    if (!text.empty()) history(history_.get(), &event_, H_ENTER, text.c_str());
    return {PromptLine::Kind::kText, normalize_script(text)};
  }

 private:
  static Editor& get_editor(EditLine* line) {
    void* self = nullptr;
    el_get(line, EL_CLIENTDATA, &self);
    return *static_cast<Editor*>(self);
  }

  unsigned char complete() {
    if (!completer_) return CC_ERROR;
    const LineInfo& info = *el_line(line_.get());
    const std::string before(info.buffer, info.cursor);
    auto [replaced, words] = completer_(before);
    const std::string typed = before.substr(before.size() - std::min(replaced, before.size()));
    // Candidates are names from a trace, and may be anything.
    std::erase_if(
        words, [&](const std::string& word) { return !word.starts_with(typed) || escape_unprintable(word) != word; });
    if (words.empty()) return CC_ERROR;
    std::ranges::sort(words);
    words.erase(std::ranges::unique(words).begin(), words.end());

    const auto common_end = std::ranges::mismatch(words.front(), words.back()).in1;
    std::string added(words.front().begin() + std::ssize(typed), common_end);
    if (words.size() == 1 && !words.front().ends_with(':')) added += ' ';
    if (!added.empty()) return el_insertstr(line_.get(), added.c_str()) == 0 ? CC_REFRESH : CC_ERROR;
    std::cout << '\n' << format_columns(words) << std::flush;
    return CC_REDISPLAY;
  }

  InterruptCatcher catcher_;
  Completer completer_;
  std::string prompt_;
  std::unique_ptr<History, void (*)(History*)> history_{history_init(), history_end};
  std::unique_ptr<EditLine, void (*)(EditLine*)> line_{nullptr, el_end};
  HistEvent event_{};
};

Prompt::Prompt(Completer completer) {
  if (isatty(STDIN_FILENO) != 0 && isatty(STDOUT_FILENO) != 0) editor_ = std::make_unique<Editor>(std::move(completer));
}

Prompt::~Prompt() = default;

PromptLine Prompt::read(std::string_view prompt) {
  if (editor_) return editor_->read(prompt);
  std::string text;
  for (char character = 0; std::cin.get(character);) {
    const bool ends_crlf = std::exchange(after_carriage_return_, character == '\r') && character == '\n';
    if (ends_crlf) continue;
    if (character == '\r' || character == '\n') return {PromptLine::Kind::kText, normalize_script(text)};
    text += character;
  }
  return {text.empty() ? PromptLine::Kind::kEnd : PromptLine::Kind::kText, normalize_script(text)};
}

std::string normalize_script(std::string_view text) {
  text = strip_byte_order_mark(text);
  std::string normalized;
  for (size_t i = 0; i < text.size(); ++i)
    if (text.substr(i, 2) != "\r\n") normalized += text[i] == '\r' ? '\n' : text[i];
  return normalized;
}

Result<std::string> read_script(const std::filesystem::path& path) {
  return read_file(path).transform(normalize_script);
}

bool output_supports_color() {
  const char* terminal = std::getenv("TERM");
  const char* no_color = std::getenv("NO_COLOR");
  return isatty(STDOUT_FILENO) != 0 && terminal != nullptr && std::string_view(terminal) != "dumb" &&
         (no_color == nullptr || *no_color == '\0');
}

}  // namespace cudarr
