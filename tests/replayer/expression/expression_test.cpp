// The language itself. Where C++ has the same expression, the compiler's own result is the expected one.
#include "replayer/expression/expression.h"

#include <gtest/gtest.h>

#include <random>

#include "replayer/expression/signature.h"
#include "tests/support/inspect.h"

namespace cudarr {
namespace {

class Expressions : public testing::Test, public test::Inspection {
 protected:
  Expressions() : Inspection("lab_add") {}

  template <class T>
  void expect_as_compiled(std::string_view text, T expected) {
    const auto value = evaluate(text);
    ASSERT_TRUE(value) << value.error().message;
    EXPECT_EQ(value->bytes.size(), sizeof(T)) << text;
    using Wide = std::conditional_t<std::is_floating_point_v<T>, double,
                                    std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>;
    EXPECT_EQ(to_number(*value).value(), Number(static_cast<Wide>(expected))) << text;
  }

  std::string print_first_line(std::string_view text) {
    const std::string message = print(text);
    return message.substr(0, message.find('\n'));
  }
};

#define EXPECT_AS_COMPILED(...) expect_as_compiled(#__VA_ARGS__, (__VA_ARGS__))

#pragma GCC diagnostic ignored "-Wparentheses"
#pragma GCC diagnostic ignored "-Wsign-compare"
// NOLINTBEGIN: the expressions are odd on purpose.
TEST_F(Expressions, ComputeAsCDoes) {
  EXPECT_AS_COMPILED(1 + 2 * 3 - 4 / 2 % 3);
  EXPECT_AS_COMPILED(10 - 3 - 2);
  EXPECT_AS_COMPILED(-7 / 2 * 10 + -7 % 2);
  EXPECT_AS_COMPILED(1 << 4 + 1 | 3 & 6 ^ 8);
  EXPECT_AS_COMPILED(-16 >> 2);
  EXPECT_AS_COMPILED(0xfffffff0 >> 2L);
  EXPECT_AS_COMPILED(-1 < 1u);
  EXPECT_AS_COMPILED(-1L < 1u);
  EXPECT_AS_COMPILED(1 <= 1 == 2 >= 3 != 1 > 0);
  EXPECT_AS_COMPILED(0u - 1);
  EXPECT_AS_COMPILED(2147483648 + 0x80000000 + 017 + 0b101);
  EXPECT_AS_COMPILED(18446744073709551615ull / 3);
  EXPECT_AS_COMPILED(~0u + !5 + +'a' + '\n' + '\x41' + '\0' + '\'');
  EXPECT_AS_COMPILED((unsigned char)300 + (signed char)200 + (short)70000);
  EXPECT_AS_COMPILED((unsigned long long)-1);
  EXPECT_AS_COMPILED((int)-2.75 + int(1e3) + static_cast<long>(.5));
  EXPECT_AS_COMPILED((bool)0.25);
  EXPECT_EQ(print("1 / 3.0f + 16777217"), "16777216");
  EXPECT_AS_COMPILED(0.1f + 0.2 * 0x1.8p1);
  EXPECT_AS_COMPILED(true ? 1 : 2.5);
  EXPECT_AS_COMPILED(0 ? 1 : 0 ? 2 : 3);
  EXPECT_EQ(print("2 && 0.5 || 0"), "true");
  EXPECT_AS_COMPILED(sizeof(long) + sizeof 'a' + sizeof(int* [3]) + sizeof(const short (*)[9]) + sizeof(1 + 1.0f));
  EXPECT_AS_COMPILED((uint16_t)-1 * (size_t)2);
}
// NOLINTEND

TEST_F(Expressions, OverflowWrapsOrSaturatesAsOnTheGpu) {
  EXPECT_EQ(print("2147483647 * 64"), "-64");
  EXPECT_EQ(print("(-9223372036854775807 - 1) / -1"), "-9223372036854775808");
  EXPECT_EQ(print("1 << 99"), "0");
  EXPECT_EQ(print("(int)1e30"), "2147483647");
  EXPECT_EQ(print("(unsigned)-1.5"), "0");
}

TEST_F(Expressions, SkippedOperandsAreCheckedButNotComputed) {
  EXPECT_EQ(print("0 && 1 / 0"), "false");
  EXPECT_EQ(print("1 ? 2 : 1 % 0"), "2");
  EXPECT_EQ(print("sizeof(1 / 0)"), "4");
  EXPECT_EQ(print_first_line("0 && nosuch"), "No symbol \"nosuch\" in current context.");
}

TEST_F(Expressions, UnknownPropagatesUnlessTheOtherOperandDecides) {
  EXPECT_EQ(print("$R200 * 0"), "<not recorded>");
  EXPECT_EQ(print("$R200 ? 1 : 2"), "<not recorded>");
  EXPECT_EQ(print("$R200 && 1"), "<not recorded>");
  EXPECT_EQ(print("$R200 && 0"), "false");
  EXPECT_EQ(print("$R200 || 1"), "true");
  EXPECT_EQ(evaluator.format(*evaluate("1 / $R200")), "<not recorded: no recorded step has set R200>");
  EXPECT_FALSE(to_bool(*evaluate("$R200")));
}

TEST_F(Expressions, AreShownAsGdbShowsThem) {
  EXPECT_EQ(print("0.1"), "0.10000000000000001");
  EXPECT_EQ(print("0.1f"), "0.100000001");
  EXPECT_EQ(print("(half)0.1"), "0.099976");
  EXPECT_EQ(print("(__nv_bfloat16)0.1"), "0.1001");
  EXPECT_EQ(print("-1 / 0.0"), "-inf");
  EXPECT_EQ(print("(char)-56"), "-56 '\\310'");
  EXPECT_EQ(print("'\\''"), "39 '\\''");
  EXPECT_EQ(print("(const float*)16 + 1"), "(const float *) 0x14");
  EXPECT_EQ(print("(@shared int*)0x400 + 2"), "(@shared int *) 0x408");
  EXPECT_EQ(print("(char*)0"), "0x0");
  EXPECT_EQ(print("-1", 'x'), "0xffffffff");
  EXPECT_EQ(print("5", 'z'), "0x00000005");
  EXPECT_EQ(print("10", 't'), "1010");
  EXPECT_EQ(print("8", 'o'), "010");
  EXPECT_EQ(print("-1", 'u'), "4294967295");
  EXPECT_EQ(print("~0u", 'd'), "-1");
  EXPECT_EQ(print("65", 'c'), "65 'A'");
  EXPECT_EQ(print("1.5f", 'x'), "0x3fc00000");
  EXPECT_EQ(print("3", 'f'), "3");
  EXPECT_EQ(print("blockDim", 'x'), "{x = 0x100, y = 0x1, z = 0x1}");
  EXPECT_EQ(evaluator.format(make_raw_value({0, 0, 0xc0, 0x7f}), {.letter = 'f'}), "nan(0x400000)");
  EXPECT_EQ(evaluator.format(make_raw_value({5}), {.letter = 't', .padded = true}), "00000101");
  EXPECT_FALSE(parse_format_letter("q"));
}

TEST_F(Expressions, NameRegistersThreadsAndHistory) {
  focus(37);
  run_to("result[i] =");
  EXPECT_EQ(print("threadIdx"), "{x = 37, y = 0, z = 0}");
  EXPECT_EQ(print("gridDim.x * blockDim.x / warpSize"), "128");
  EXPECT_EQ(print("$R1"), std::to_string(cursor->registers().read(*parse_register("R1"), lane).value()));
  EXPECT_EQ(print("$sp == $r1"), "true");
  EXPECT_EQ(to_integer(*evaluate("$pc")).value(), cursor->instruction().address.value);
  EXPECT_TRUE(print("$pc").contains(" <kernel_add(int, double const*, double const*, double*)+"));
  const Value history_value = *evaluate("blockDim");
  evaluator.set_history(
      [&](std::string_view name) { return name == "$$2" ? std::optional(history_value) : std::nullopt; });
  EXPECT_EQ(evaluator.format(*evaluator.evaluate(*Expression::parse("$$2.x + 1"))), "257");
  EXPECT_TRUE(print("$7").contains("neither a register"));
  EXPECT_FALSE(evaluator.evaluate(*Expression::parse("$R1")));
}

TEST_F(Expressions, ErrorsPointAtTheirPosition) {
  EXPECT_EQ(print("(1 + 2"), "A syntax error in expression: expected ')'.\n  (1 + 2\n        ^");
  EXPECT_EQ(print("1 + größe"), "No symbol \"größe\" in current context.\n  1 + größe\n      ^");
  EXPECT_EQ(print("4 / (2 - 2)"), "Division by zero\n  4 / (2 - 2)\n    ^");
  EXPECT_EQ(print_first_line(""), "A syntax error in expression: expected a value.");
  EXPECT_EQ(print_first_line("1 2"), "A syntax error in expression: expected an operator.");
  EXPECT_EQ(print_first_line("n = 3"), "A recording cannot be changed. To compare, write ==.");
  EXPECT_EQ(print_first_line("n++"), "A recording cannot be changed.");
  EXPECT_EQ(print_first_line("f(1)"), "A recording cannot call functions.");
  EXPECT_EQ(print_first_line("09"), "Invalid number.");
  EXPECT_EQ(print_first_line("99999999999999999999"), "The number does not fit in 64 bits.");
  EXPECT_EQ(print_first_line("1 # \x1b"), "Invalid character '#' in expression.");
  EXPECT_EQ(print_first_line("1.5 % 2"), "The operands of % must be integers.");
  EXPECT_EQ(print_first_line("blockIdx.w"), "There is no member named w in uint3.");
  EXPECT_EQ(print_first_line("(Missing*)0"), "No type \"Missing\" in current context.");
  EXPECT_EQ(print_first_line("1@2"), "Only values in memory can be extended with '@'.");
  EXPECT_EQ(print_first_line("*x@1000000"), "That is more than 256 KiB, the most to show at once.");
}

TEST_F(Expressions, NestingIsBounded) {
  for (const std::string part : {"(", "-(", "!", "1+", "1?1:", "(int)", "x["}) {
    std::string text;
    for (int i = 0; i < 10'000; ++i) text += part;
    EXPECT_EQ(print_first_line(text + "1"), "The expression is nested more than 100 deep.") << part;
  }
  EXPECT_EQ(print(std::string(100'000, '(')), "The expression is longer than 64 KiB.");
}

TEST_F(Expressions, AnySequenceOfTokensGivesAValueOrAnError) {
  run_to("result[i] =");
  const std::vector<std::string> tokens = {
      "x", "i",      "n",     "result",  "blockIdx", "kernel_add", "$R1",     "$pc",      "0",
      "3", "1e9",    "(",     ")",       "[",        "]",          "*",       "&",        "-",
      "+", "/",      "@",     ".",       "?",        ":",          "<<",      "<",        "&&",
      "!", "sizeof", "(int)", "(char*)", "(float4)", "(void)",     "(void*)", "(int[0])", "(half&)"};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same expressions in every run.
  int value_count = 0;
  for (int iteration = 0; iteration < 20'000; ++iteration) {
    std::string text;
    for (size_t count = 1 + (random() % 6); count > 0; --count) text += tokens[random() % tokens.size()] + " ";
    value_count += evaluate(text) ? 1 : 0;
    ASSERT_FALSE(print(text).empty()) << text;
  }
  EXPECT_GT(value_count, 1000);
}

TEST_F(Expressions, TypesAreNamedAsCDeclaresThem) {
  const auto whatis = [&](std::string_view text) { return evaluator.whatis(text, scope()).value_or("error"); };
  EXPECT_EQ(whatis("x"), "const double *");
  EXPECT_EQ(whatis("&x"), "@constant const double **");
  EXPECT_EQ(whatis("*result@4"), "double [4]");
  EXPECT_EQ(whatis("&(*result@4)"), "double (*)[4]");
  EXPECT_EQ(whatis("n + 1ul"), "unsigned long");
  EXPECT_EQ(whatis("char const* const*"), "const char * const *");
  EXPECT_EQ(whatis("uint32_t"), "unsigned int");
  EXPECT_EQ(whatis("kernel_add"), "void (int, const double *, const double *, double *)");
  EXPECT_EQ(whatis("nosuch"), "error");
  EXPECT_EQ(evaluator.ptype("int2*", scope()).value(), "struct int2 {\n    int x;\n    int y;\n} *");
}

TEST(Signature, ParametersAreNamedOnlyWhereTheSourceIsPlain) {
  using Parameters = std::vector<DeclaredParameter>;
  EXPECT_EQ(parse_source_parameters("void fill(int);\n// fill(char c) {\n"
                                    "void fill(const float* __restrict__ in, /* a, b */\r\n Pair<int, 2> pair,\n"
                                    "          unsigned int, const Foo, int rows[], int n = max(1, 2))\n{ refill(3); }",
                                    "fill"),
            (Parameters{{"in", "const float* __restrict__"},
                        {"pair", "Pair<int, 2>"},
                        {"", "unsigned int"},
                        {"", "const Foo"},
                        {"rows", ""},
                        {"n", "int"}}));
  EXPECT_EQ(parse_source_parameters("void fill(int a) {} void fill(float b) {}", "fill"), Parameters{});
  EXPECT_EQ(parse_source_parameters("void fill(int a, Rest... rest) {}", "fill"), Parameters{});
  EXPECT_EQ(parse_source_parameters("void fill(int a\n#if X\n, int b\n#endif\n) {}", "fill"), Parameters{});
  EXPECT_EQ(parse_source_parameters("def fill(a, b):", "fill"), Parameters{});
  EXPECT_EQ(parse_source_parameters("void fill(int a /*", "fill"), Parameters{});
}

}  // namespace
}  // namespace cudarr
