#include "report/pack/source_excerpt.h"

#include <gtest/gtest.h>

#include <ranges>

namespace cudarr {
namespace {

// Each line of `marked` starts with a mark: 'G' if it has GPU code, 'C' if it is cited, '+' if it is expected to be
// retained because of another line, and '-' if it is expected to be omitted. Checks LF and CRLF, the latter with a BOM.
void expect_excerpt(const std::string& path, std::string_view marked, const std::string& function_name = {}) {
  for (const std::string line_end : {"\n", "\r\n"}) {
    SourceFile source{path, line_end == "\n" ? "" : "\xef\xbb\xbf"};
    ExcerptRequest request{.device_functions = {function_name}};
    std::set<uint32_t> expected_lines;
    std::string expected_text = marked[1] == '-' ? "" : source.text;
    uint32_t number = 0;
    for (const auto part : marked.substr(1) | std::views::split('\n')) {
      const std::string_view line(part);
      const std::string text = std::string(line.substr(1)) + line_end;
      source.text += text;
      ++number;
      if (line[0] == 'G') request.device_lines.insert(number);
      if (line[0] == 'C') request.cited_lines.insert(number);
      if (line[0] != '-') expected_lines.insert(number);
      expected_text += line[0] == '-' ? "\n" : text;
    }
    EXPECT_EQ(reduce_to_excerpt(source, request), number - expected_lines.size());
    EXPECT_EQ(list_retained_lines(source), expected_lines);
    EXPECT_EQ(source.text, expected_text);
    EXPECT_EQ(reduce_to_excerpt(source, request), 0U);
  }
}

TEST(SourceExcerpt, KeepsOnlyTheCudaFunctionsThatHaveCode) {
  expect_excerpt("a.cu", R"(
-#define KEY "private {"
-namespace ns {
-REGISTER("private")
-
+template <int N>
+__global__ void __launch_bounds__(64)
+scale(int* out,
+     // A comment with a brace }
+     int n)
+{
+  if (n > 0) {
G    out[0] = n;
+  }
+}
-__global__ void other(int* out) {
-  out[0] = 1;
-}
-})");
}

TEST(SourceExcerpt, KeepsALambdaWithoutTheHostFunctionAroundIt) {
  expect_excerpt("a.cu", R"(
-int main() {
-  const char* key = "private";
+  auto body = [=] __device__(int i) {
+    int unused;
G    out[i] = 0;
+  };
-  if (min(1, 2)) {
-    log(key);
G    for_each(n, GPU_LAMBDA(int i) { out[i] = min(i, 1); });
-  }
+  launch(body,
C         n);
-})",
                 "min");
}

TEST(SourceExcerpt, FindsAFunctionWhoseQualifierIsAMacroByItsName) {
  expect_excerpt("a.cuh", R"(
-struct Tile {
+  LIBRARY_DEVICE int load(int i) const {
+    int unused;
G    return data[i];
+  }
-  void describe() { puts("private"); }
-};)",
                 "load");
}

TEST(SourceExcerpt, UnbalancedBracesDoNotExtendAFunction) {
  expect_excerpt("a.cu", R"(
-namespace ns {
+__global__ void scale(int* out) {
+#if FAST
+  if (out) {
+#else
+  if (out && *out) {
+#endif
G    *out = 1;
+  }
+}
-const char* key = "private";
-})");
}

TEST(SourceExcerpt, KeepsANestedPythonKernelWithoutItsHostFunction) {
  expect_excerpt("a.py", R"(
-def build():
-    key = "private"
+    @triton.autotune(
+        configs=[],
+    )
G    @triton.jit
+    def kernel(
+        out,
+    ):
+        """Text
+at the margin."""
+        if out:
+# A comment at the margin.
G            tl.store(out, 1)
+        pass
-
G    double = cuda.jit(lambda x: 2 * x)
-    log(key)
C    kernel[(1,)](
+        out)
-    return key)");
}

TEST(SourceExcerpt, KeepsNoPartOfAStringThatItCuts) {
  SourceFile source{"a.py", "run('''private\n" + std::string(20, '\n') + "private''', 1)"};
  reduce_to_excerpt(source, {.cited_lines = {1}, .context_lines = {0, 22, UINT32_MAX}});
  EXPECT_EQ(source.text, "run(...\n" + std::string(20, '\n') + "..., 1)");
}

}  // namespace
}  // namespace cudarr
