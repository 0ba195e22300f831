// Variables of real recordings. The expected values follow from the programs' sources.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "replayer/expression/debug_info.h"
#include "tests/support/inspect.h"

namespace cudarr {
namespace {

using test::Inspection;

// Each value that a variable shows in turn, in all the rest of the thread's steps.
std::string format_value_history(Inspection& inspection, std::string_view name) {
  std::string values, last;
  for (Cursor& cursor = *inspection.cursor; !cursor.at_end(); cursor.advance().value()) {
    const auto value = inspection.evaluate(name);
    if (!value || value->absence == Absence::kOptimizedOut) continue;
    const std::string text = inspection.evaluator.format(*value, {.show_reasons = false});
    if (std::exchange(last, text) != text) values += (values.empty() ? "" : " ") + text;
  }
  return values;
}

TEST(Variables, FollowAGridStrideLoop) {
  Inspection inspection("lab_add");
  inspection.run_to("result[i] =");
  EXPECT_EQ(inspection.list(inspection.evaluator.get_arguments(inspection.scope())), "n=50000 x=* y=* result=*");
  EXPECT_EQ(inspection.print("i"), "0");
  EXPECT_EQ(inspection.print("result[0]"), "<not recorded>");
  inspection.run_to("result[i] =");
  EXPECT_EQ(inspection.print("i"), "4096");
  EXPECT_EQ(inspection.print("result[0]"), "0.25");
  EXPECT_EQ(inspection.print("x[1]"), "1");
  EXPECT_EQ(inspection.print("y[2]@3"), "{4, 6, 8}");
  EXPECT_EQ(inspection.print("(1e-6*x[20])+(1e-7*y[20])+0.25"), "0.25002400000000002");
  EXPECT_EQ(inspection.print("&x[i] - x"), "4096");
  EXPECT_EQ(inspection.print("x[n]@20"), "<not recorded>");
  EXPECT_TRUE(inspection.print("&i").starts_with("The value has no address: it is in register $R"));
}

TEST(Variables, BelongToTheirThread) {
  Inspection inspection("lab_add");
  inspection.focus(10, 3);
  inspection.run_to("for (int i");
  EXPECT_EQ(inspection.print("tid"), "778");
  inspection.run_to("result[i] =");
  inspection.run_to("result[i] =");
  EXPECT_EQ(inspection.print("i - tid"), "4096");
}

TEST(Variables, ADeadOneHasALastKnownValue) {
  Inspection inspection("debug_calls");
  inspection.focus(3);
  inspection.run_to("if (t % 2");
  EXPECT_EQ(inspection.print("result"), "0");
  const StepPosition live_position = inspection.cursor->position();
  inspection.run_to("// SHADOWED");
  EXPECT_EQ(inspection.print("result"), "<optimized out>");
  const auto past =
      inspection.evaluator.evaluate_last_known(*Expression::parse("result + t"), inspection.scope()).value();
  ASSERT_TRUE(past);
  EXPECT_EQ(inspection.evaluator.format(past->value), "58");
  EXPECT_GE(past->position, live_position);
  EXPECT_LT(past->position, inspection.cursor->position());
  EXPECT_FALSE(inspection.evaluator.evaluate_last_known(*Expression::parse("t"), inspection.scope()).value());
}

TEST(Variables, ReportTheirDependencies) {
  Inspection inspection("lab_add");
  inspection.run_to("result[i] =");
  ValueDependencies reads;
  const Value element =
      inspection.evaluator.evaluate(*Expression::parse("result[i]"), inspection.scope(), &reads).value();
  EXPECT_TRUE(reads.follows_code);
  EXPECT_EQ(reads.registers, inspection.evaluate("i")->registers);
  EXPECT_EQ(reads.memory.back(), element.memory);
  EXPECT_EQ(inspection.evaluator.get_memory_extent(*inspection.evaluate("result"), inspection.scope()).value(),
            element.memory);
  inspection.run_to("result[i] =");
  EXPECT_EQ(inspection.evaluator.format(*inspection.evaluator.reload(element, inspection.scope())), "0.25");
}

TEST(Variables, EnumsAndStructsPassedByValue) {
  Inspection inspection("enum_param");
  inspection.focus(1);
  inspection.run_to("b = (b & 0xf0u)");
  EXPECT_EQ(inspection.print("field"), "{value = 259, shift = 0}");
  EXPECT_EQ(inspection.print("k", 0, 1), "0");
  inspection.run_to("data[tid] = reversed");
  EXPECT_EQ(inspection.print("width"), "WIDTH_HALF");
  EXPECT_EQ(inspection.print("width == WIDTH_HALF && (Width)4 == WIDTH_WORD"), "true");
  EXPECT_EQ(inspection.print("field"), "{value = 259, shift = 8}");
  EXPECT_EQ(inspection.print("reversed", 'x'), "0xc080");
  EXPECT_EQ(inspection.print("bytes"), "\"\\300\\200\\000\"");
  EXPECT_EQ(inspection.print("bytes", 'x'), "{0xc0, 0x80, 0x0, 0x0}");
  EXPECT_EQ(inspection.evaluator.ptype("width", inspection.scope()).value(),
            "enum Width {WIDTH_BYTE = 1, WIDTH_HALF, WIDTH_WORD = 4}");
}

class TypesProgram : public testing::Test, public Inspection {
 protected:
  TypesProgram() : Inspection("debug_types") { focus(3); }
};

TEST_F(TypesProgram, Scalars) {
  run_to("// ALL");
  EXPECT_EQ(print("letter"), "100 'd'");
  EXPECT_EQ(print("tiny"), "-3 '\\375'");
  EXPECT_EQ(print("odd"), "true");
  EXPECT_EQ(print("big"), "1099511627779");
  EXPECT_EQ(print("third"), "0.200000003");
  EXPECT_EQ(print("colour"), "Colour::Green");
  EXPECT_EQ(print("colour == Colour::Green"), "true");
  EXPECT_EQ(print("(Colour)9"), "9");
  EXPECT_EQ(print("flags"), "(kRead | kRun)");
  EXPECT_EQ(print("(Flags)10"), "(kWrite | unknown: 0x8)");
  EXPECT_EQ(print("sign"), "kNegative");
  EXPECT_EQ(print("sign * 2"), "-2");
  EXPECT_EQ(print("half_value"), "1.5");
  EXPECT_EQ(print("brain * half_value"), "-3.75");
  EXPECT_EQ(print("vector"), "{x = 3, y = 0.5, z = -2, w = 1e+10}");
  EXPECT_EQ(evaluator.whatis("big", scope()).value(), "Count");
  EXPECT_EQ(evaluator.whatis("Count", scope()).value(), "unsigned long long");
  EXPECT_EQ(print("sizeof(Square) + sizeof square.corner"), "48");
}

TEST_F(TypesProgram, Aggregates) {
  run_to("// ALL");
  EXPECT_EQ(print("packed"), "{low = 3, middle = -3, high = 70000}");
  EXPECT_EQ(print("packed.middle + given.middle"), "-5");
  EXPECT_EQ(evaluator.format(*evaluator.reload(*evaluate("packed.high"), scope())), "70000");
  EXPECT_EQ(print("bits"), "{real = 3, word = 1077936128}");
  EXPECT_TRUE(print("square").starts_with("{<Base> = {__vptr = 0x"));
  EXPECT_TRUE(print("square").ends_with(", id = 3}, corner = {x = 3, y = 0.25}}"));
  EXPECT_TRUE(evaluate("square")->is_complete());
  EXPECT_EQ(print("square.id + shape->id + ((Square*)shape)->corner.x + ((Base)square).id"), "12");
  EXPECT_EQ(print("shape == &square"), "true");
  EXPECT_EQ(print("*first.next"), "{value = 2, next = 0x0, {tag = 6513249, letters = \"abc\"}}");
  EXPECT_EQ(print("first.next->letters[1]"), "98 'b'");
  EXPECT_EQ(print("grid"), "{{3, 1, 2}, {3, 4, 5}}");
  EXPECT_EQ(print("*grid[1]@2"), "{3, 4}");
  EXPECT_EQ(print("same"), "{9 <repeats 14 times>, 14, 15}");
  EXPECT_EQ(print("word"), "\"hi\\n\\000\\000\\000\\000\"");
  EXPECT_TRUE(print("text").ends_with(" \"hi\\n\""));
  EXPECT_EQ(evaluator.format(*evaluate("grid"), {.scalars_only = true}), "...");
}

TEST_F(TypesProgram, Definitions) {
  const auto ptype = [&](std::string_view text) { return evaluator.ptype(text, scope()).value(); };
  EXPECT_EQ(ptype("Square"), "struct Square : public Base {\n    Point corner;\n}");
  EXPECT_EQ(ptype("given"),
            "const struct Packed {\n    unsigned int low : 3;\n    int middle : 7;\n    unsigned int high : 20;\n}");
  EXPECT_EQ(ptype("struct Node"),
            "struct Node {\n    int value;\n    Node *next;\n    union {\n        int tag;\n        char letters[4];\n "
            "   };\n}");
  EXPECT_EQ(ptype("grid"), "int [2][3]");
}

TEST_F(TypesProgram, KernelParametersAreRightFromTheFirstInstruction) {
  const std::string expected = "out=* origin={x = 3, y = 0.25} given={low = 1, middle = -2, high = 70000} flag=true";
  for (; line().contains("__global__"); cursor->advance().value())
    ASSERT_EQ(list(evaluator.get_arguments(scope())), expected);
  run_to("// ALL");
  EXPECT_EQ(list(evaluator.get_arguments(scope())), expected);
}

TEST_F(TypesProgram, ReferencesAndThis) {
  run_to("// REFERENCES");
  EXPECT_TRUE(print("total").starts_with("(float &) @0x"));
  EXPECT_TRUE(print("total").ends_with(": 4.25"));
  EXPECT_EQ(print("total * 2 + copy.x"), "11.5");
  EXPECT_EQ(print("&total"), print("&total", 0, 1));
  run_to("int count =");
  EXPECT_EQ(print("id + corner.y"), "3.25");
  EXPECT_EQ(print("this->corner"), "{x = 3, y = 0.25}");
}

TEST_F(TypesProgram, AHalfFilledArrayShowsWhatIsKnown) {
  run_to("for (int k");
  while (print("same[2]") != "9") cursor->advance().value();
  EXPECT_EQ(print("same"), "{9, 9, 9, <not recorded> <repeats 13 times>}");
  EXPECT_EQ(evaluate("same")->absence, Absence::kNotRecorded);
}

TEST_F(TypesProgram, FunctionsReturnScalarsAndStructs) {
  std::map<std::string, std::string> results;
  while (!cursor->at_end()) {
    const InstructionIndex last = cursor->step().instruction;
    cursor->advance().value();
    if (cursor->code()[last].flow != Flow::kReturn) continue;
    const auto value = evaluator.get_return_value(last, scope()).value();
    results[get_frames_at(cursor->code(), last).back().function] = value ? evaluator.format(*value) : "nothing";
  }
  EXPECT_EQ(results["accumulate"], "4.25");
  EXPECT_EQ(results["Square::sides"], "6");
  EXPECT_EQ(results["make_float4"], "{x = 3, y = 0.5, z = -2, w = 1e+10}");
  EXPECT_EQ(results["Square::Square"], "nothing");
}

TEST(Variables, InSharedConstantAndGlobalMemory) {
  Inspection inspection("debug_memory");
  inspection.focus(2);
  inspection.run_to("// JOINED");
  EXPECT_EQ(inspection.print("offset"), "100");
  EXPECT_EQ(inspection.print("weights"), "{0.5, 1.5, 2.5, 3.5}");
  EXPECT_EQ(inspection.print("tables::primes"), "{2, 3, 5, 7}");
  EXPECT_EQ(inspection.print("primes[3] + visits + leader"), "50");
  EXPECT_EQ(inspection.print("tile[60]@4"), "{3700, 3821, 3944, 4069}");
  EXPECT_EQ(inspection.print("*opposite"), "3821");
  EXPECT_EQ(inspection.print("opposite - tile"), "61");
  EXPECT_EQ(inspection.print("scaled[63]"), "24.5");
  EXPECT_EQ(inspection.evaluate("*opposite")->memory, inspection.evaluate("tile[61]")->memory);
  const auto names = inspection.evaluator.list_names(inspection.scope()).value();
  for (const char* name : {"mirrored", "out", "tables::primes", "threadIdx"})
    EXPECT_TRUE(std::ranges::contains(names, name)) << name;
}

TEST(Variables, BelongToTheirBlockAndFrame) {
  Inspection inspection("debug_calls");
  inspection.focus(2);
  inspection.run_to("int slot =");
  EXPECT_EQ(inspection.print("items[index]"), "30");
  EXPECT_EQ(inspection.print("*(Ring<int, 3>*)this"), "{items = {10, 20, 30}}");
  inspection.run_to("// EVEN");
  EXPECT_EQ(inspection.print("shadow"), "30");

  inspection.focus(3);
  inspection.run_to("// BOTTOM");
  for (size_t frame = 1; frame < 4; ++frame) EXPECT_EQ(inspection.print("n", 0, frame), std::to_string(frame + 1));
  EXPECT_EQ(inspection.list(inspection.evaluator.get_locals(inspection.scope(4))), "doubled=8");
  EXPECT_EQ(inspection.print("left", 0, 5), "3");
  EXPECT_EQ(inspection.print("ring.items[t - 1]", 0, 6), "30");
  EXPECT_EQ(inspection.print("t", 0, 5), "No symbol \"t\" in current context.");
  inspection.run_to("// SHADOWED");
  EXPECT_EQ(inspection.print("t"), "58");
  inspection.run_to("// END");
  EXPECT_EQ(inspection.print("result"), "61");
}

TEST(Variables, AreNotTakenFromABranchThatWasNotRun) {
  Inspection inspection("debug_types");
  inspection.focus(3);
  EXPECT_EQ(format_value_history(inspection, "k"), "0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16");
}

TEST(Variables, ConstantsAndWideIntegers) {
  Inspection inspection("debug_assignments");
  inspection.focus(1);
  inspection.run_to("// AFTER");
  EXPECT_EQ(inspection.print("scale"), "2.5");
  EXPECT_EQ(inspection.print("huge"), "2535301200456458802993406410752");
}

TEST(Variables, InAClusterAreTheBlocksOwnUntilAnotherMayWriteThem) {
  Inspection inspection("debug_signals");
  inspection.cursor = Cursor::open(inspection.trace, {inspection.trace.get_ordered_warps().back()}).value();
  ASSERT_EQ(inspection.cursor->warp().block.x, 1);
  inspection.run_to("// WRITTEN");
  EXPECT_EQ(inspection.print("own"), "11 <assumed>");
  EXPECT_EQ(inspection.print("inbox"), "0 <assumed>");
  inspection.run_to("// SWAPPED");
  EXPECT_EQ(inspection.print("inbox"), "<not recorded>");
}

TEST(Variables, TheErrorPcIsTheReportedInstruction) {
  Inspection inspection("use_after_free");
  const StoppedWarp& stopped = *std::ranges::find_if(inspection.trace.get_stops()->front().warps,
                                                     [](const StoppedWarp& one) { return one.exception.has_value(); });
  inspection.cursor = Cursor::open(inspection.trace, {stopped.warp}).value();
  EXPECT_EQ(to_integer(*inspection.evaluate("$errorpc")),
            inspection.cursor->code()[*stopped.exception->instruction].address.value);
  EXPECT_EQ(Inspection("lab_add").print("$errorpc"), "<not recorded>");
}

TEST(Variables, WithoutDebugInformationAKernelStillHasArguments) {
  Inspection inspection("device_assert");
  EXPECT_EQ(inspection.list(inspection.evaluator.get_arguments(inspection.scope())).substr(0, 16), "bucket=* table={");
  EXPECT_EQ(inspection.print("n"), "5000");
  EXPECT_EQ(inspection.print("arg3"), "5000");
  EXPECT_EQ(inspection.print("((int4)table).z"), "20");
  EXPECT_EQ(inspection.evaluator.whatis("bucket", inspection.scope()).value(), "const int *");
  EXPECT_EQ(inspection.evaluator.whatis("table", inspection.scope()).value(), "Checked<float>");
  EXPECT_TRUE(inspection.print("table.size").contains("nvcc -G"));
  EXPECT_TRUE(inspection.print("i").contains("nvcc -G"));
  EXPECT_TRUE(inspection.evaluator.get_locals(inspection.scope())->empty());
}

TEST(Variables, CorruptedDebugInformationDoesNotCrash) {
  const Inspection inspection("debug_types");
  Code code = inspection.cursor->code();
  const Bytes original_image = code.debug_image;
  const ElfImage image = ElfImage::open(original_image).value();
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same damage in every run.
  size_t described_count = 0;
  for (int iteration = 0; iteration < 100; ++iteration) {
    code.debug_image = original_image;
    const auto section = image.get_section_bytes(iteration % 5 == 0 ? ".debug_abbrev" : ".debug_info");
    for (int damage = 0; damage < 10; ++damage)
      code.debug_image[(section.data() - image.bytes().data()) + (random() % section.size())] = random();
    TypeStore types;
    const auto debug = DebugInfo::open(code, types);
    for (InstructionIndex index; debug && index.value < code.instructions.size(); index = index + 97) {
      for (const DebugVariable& variable : (*debug)->get_variables(index, 0)) {
        (*debug)->get_placement(variable, 1, index);
        described_count += format_type_definition(*variable.type).empty() ? 0 : 1;
      }
    }
  }
  EXPECT_GT(described_count, 0);
}

TEST(Variables, DebugInformationThatNamesAnotherFileIsRejected) {
  const Inspection inspection("lab_add");
  Code code = inspection.cursor->code();
  const std::string_view unused = ".nv_debug_line_sass";
  const std::string link(".gnu_debugaltlink\0\0", unused.size());
  std::ranges::copy(link, std::ranges::search(code.debug_image, unused).begin());
  TypeStore types;
  EXPECT_TRUE(DebugInfo::open(code, types).error().message.contains("another file"));
}

}  // namespace
}  // namespace cudarr
