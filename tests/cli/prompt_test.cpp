// The prompt, through a real pseudo-terminal.
#include <gtest/gtest.h>

#include "tests/support/terminal.h"

namespace cudarr {
namespace {

struct Terminal : test::Terminal {
  explicit Terminal(std::string_view trace, const char* no_colour = "1")
      : test::Terminal("replay", trace, "(cudarr) ", no_colour) {}
};

#define EXPECT_SHOWS(screen, text)              \
  do {                                          \
    const std::string shown = (screen);         \
    EXPECT_TRUE(shown.contains(text)) << shown; \
  } while (false)

TEST(Prompt, EnterRepeatsAMoveButNotABreakpoint) {
  Terminal terminal("lab_add");
  terminal.enter("tbreak kernel_add");
  EXPECT_FALSE(terminal.enter("").contains("breakpoint 2"));
  EXPECT_SHOWS(terminal.enter("r"), "lab_add.cu:9");
  EXPECT_SHOWS(terminal.enter("n"), "for (int i = tid;");
  EXPECT_SHOWS(terminal.enter(""), "result[i] =");
}

TEST(Prompt, TheUpArrowBringsBackEarlierLines) {
  Terminal terminal("lab_add");
  terminal.enter("print 6 * 7");
  terminal.enter("when");
  EXPECT_SHOWS(terminal.enter("\x1b[A\x1b[A"), "$2 = 42");
}

TEST(Prompt, TabCompletesCommandsFunctionsAndVariables) {
  Terminal terminal("enum_param");
  EXPECT_SHOWS(terminal.enter("tbr\treverse_b\t"), "line 11.");
  EXPECT_SHOWS(terminal.enter("conti\t"), "Temporary breakpoint 1, reverse_byte");
  EXPECT_SHOWS(terminal.enter("print fie\t"), "$1 = {value = 0, shift = 0}");
  EXPECT_SHOWS(terminal.enter("print 7 + field.sh\t"), "$2 = 7");
  EXPECT_SHOWS(terminal.enter("inf\tcu\tker\t"), "bit_reverse");
}

TEST(Prompt, TabListsWhatIsAmbiguous) {
  Terminal terminal("lab_add");
  terminal.press("reverse-s\t\t");
  EXPECT_SHOWS(terminal.read_until("reverse-stepi"), "reverse-step ");
}

TEST(Prompt, CtrlCDropsTheLineAndKeepsTheSession) {
  Terminal terminal("lab_add");
  terminal.press("print 99");
  terminal.read_until("99");
  terminal.press("\x03");
  terminal.read_prompt();
  EXPECT_SHOWS(terminal.enter("print 1"), "$1 = 1\r");
}

TEST(Prompt, CtrlCInterruptsALongCommand) {
  Terminal terminal("lab_add");
  terminal.enter("start");
  terminal.press("x/1000000xw x\r");
  terminal.read_until("0x00000000");
  terminal.press("\x03");
  EXPECT_TRUE(terminal.read_prompt().contains("Interrupted"));
  EXPECT_SHOWS(terminal.enter("next"), "for (int i = tid;");
}

TEST(Prompt, HasColorUnlessNoColorIsSet) {
  EXPECT_SHOWS(Terminal("lab_add", "").opening, "\x1b[33mkernel_add\x1b[m");
  EXPECT_SHOWS(Terminal("lab_add").opening, "kernel_add<<<");
}

TEST(Prompt, EndsAtCtrlDOrQuitAndIgnoresFailedCommands) {
  for (const std::string_view keys : {"\x04", "q\r"}) {
    Terminal terminal("lab_add");
    EXPECT_SHOWS(terminal.enter("nxet"), "Did you mean next?");
    terminal.press(keys);
    EXPECT_EQ(terminal.exit_status(), 0);
  }
}

}  // namespace
}  // namespace cudarr
