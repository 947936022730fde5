#include <gtest/gtest.h>

#include "andon/graph.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {
namespace {

// The statement is on line 3.
testing::AssertionResult refused(const std::string& statement,
                                 const std::vector<std::string>& words,
                                 ErrorKind kind = ErrorKind::input) {
  const std::string text = "input größe: f32[seq, 4]\r\ninput x: f32[seq, 4]\n" + statement + "\n";
  return fails([&] { Graph::parse(text, "g.andon"); }, kind, words);
}

TEST(TextErrors, ATypoGetsItsLineItsColumnAndASuggestion) {
  const std::vector<std::vector<std::string>> cases{
      {"y = sofmax(x)", "3:5", "softmax"},
      {"y = add(größe, grösse)", "3:16", "größe"},
      {"y = sum(x, axes=1)", "3:12", "axis"},
      {"y = div(x, sqe)", "3:12", "seq"},
      {"y = cast(x, dtype=float16)", "3:19", "f16"},
      {"y = sum(x, keepdims=True)", "3", "true"},
      {"inptu z: f32[2]", "3:1", "input"},
      {"input z: f23[2]", "3:10", "f32"},
      {"output x unguraded", "3:10", "unguarded"},
      {"y: f32[seq, 4] = prim.exq(x)", "3:23", "exp"},
      {"y = neg(x) @(lien=3)", "3:14", "line"},
      {"y = add(x, −1)", "3:12", "-"},
  };
  for (const std::vector<std::string>& c : cases) {
    EXPECT_TRUE(refused(c[0], {"g.andon:" + c[1] + ":", "did you mean '" + c[2] + "'?"})) << c[0];
  }
}

TEST(TextErrors, AMistakeGetsItsPlaceAndItsCause) {
  const std::vector<std::vector<std::string>> cases{
      {"y = add(x, x", "3:13", "expected ',' or ')', found the end of the line"},
      {"y = add(x x)", "3:11", "expected ',' or ')'"},
      {"y = neg(x))", "3:11", "expected the end of the line"},
      {"y = x + 1", "3:7", "tensors use add"},
      {"y = 2 * x", "3:9", "tensors use add"},
      {"y = x @ x", "3:9", "matmul(a, b)"},
      {"y = x[0]", "3:6", "slice or take"},
      {"y = add(x, [1, 2])", "3:12", "constant"},
      {"y = mul(x, 1.0f)", "3:12", "'1.0f' is not a number"},
      {"y = sum(axis=0, x)", "3:17", "operands go first"},
      {"y = sum(x, axis=0, axis=1)", "3:20", "twice"},
      {"y = reshape(x, shape=[x, 2])", "3:23", "'x' is a tensor"},
      {"x = neg(x)", "3:1", "already defined, on line 2"},
      {"nan = neg(x)", "3:1", "double quotes"},
      {"y: f32[seq] = neg(x)", "3:1", "declared as f32[seq], but is f32[seq, 4]"},
      {"z: f32[2]", "3:10", "starts with 'input'"},
      {"weight layer.0.bias: f32[4]", "3:8", "double quotes"},
      {"weight \"a: f32[4]", "3:8", "never closed"},
      {R"(weight "a\q": f32[4])", "3:10", "unknown escape"},
      {"weight caf\xE9: f32[4]", "3:11", "UTF-8"},
      {"input z: f32[seq / 2]", "3:18", "//"},
      {"constant c: f32[2, 2] = [[1, 2], [3]]", "3:34", "1 items, and the type calls for 2"},
      {"constant c: f32[1000000, 1000000] = [1]", "3:37", "calls for 1000000000000"},
      {"constant c: f16[] = 70000", "3:21", "too large for f16"},
      {"constant c: i32[] = 0.5", "3:21", "expected an integer"},
      {"constant c: f32[seq] = [1]", "3:24", "seq"},
      {"y: f32[seq, 1] = prim.sum(x)", "3:23", "needs 'axes'"},
      {"y = prim.neg(x)", "3:5", "with its type"},
      {"output y", "3:8", "'y' is not defined"},
      {"andon 1", "3:1", "before every other"},
  };
  for (const std::vector<std::string>& c : cases) {
    EXPECT_TRUE(refused(c[0], {"g.andon:" + c[1] + ": ", c[2]})) << c[0];
  }
}

TEST(TextErrors, AnOpsOwnErrorNamesTheLineTheOpAndTheShapes) {
  EXPECT_TRUE(refused("input k: f32[5, 4]\ny = matmul(x, k)",
                      {"g.andon:4: matmul", "f32[seq, 4]", "f32[5, 4]"}));
  EXPECT_TRUE(
      refused("y = sum(x, axis=2) @(file=\"model.py\", line=9)", {"g.andon:3:", "model.py:9"}));
  EXPECT_TRUE(refused("y: f32[seq, 5] = prim.neg(x)", {"g.andon:3:", "neg"}));
}

TEST(TextErrors, AGuardOfAnOutputThatIsNotThereIsRefused) {
  EXPECT_TRUE(
      refused("y: f32[seq, 4] = prim.guard(x, reason=output, checks=[nan], output=1)\noutput x",
              {"g.andon:3:", "'output'"}));
}

TEST(TextErrors, ANewerVersionAsksForANewerAndon) {
  EXPECT_TRUE(fails([] { Graph::parse("# new\nandon 2\n{}"); }, ErrorKind::input,
                    {"<text>:2:7", "version 2", "newer Andon"}));
}

TEST(TextErrors, AFileThatIsNotUtf8TextSaysWhatItIs) {
  EXPECT_TRUE(fails([] { Graph::parse({"\xFF\xFEi\0n\0", 6}); }, ErrorKind::input, {"UTF-16"}));
  EXPECT_TRUE(fails([] { Graph::parse({"\x08\x07\0", 3}, "model.onnx"); }, ErrorKind::input,
                    {"binary", "andon.onnx"}));
}

TEST(TextErrors, NestingAndRankHaveLimits) {
  std::string calls = "y = ";
  for (int i = 0; i < 100'000; ++i) calls += "neg(";
  EXPECT_TRUE(refused(calls, {"g.andon:3:", "limit of 200"}, ErrorKind::limit));
  EXPECT_TRUE(
      refused("input z: f32[" + std::string(100'000, '('), {"g.andon:3:"}, ErrorKind::limit));
  EXPECT_TRUE(
      refused("input z: f32[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]", {"rank"}, ErrorKind::limit));
}

}  // namespace
}  // namespace andon::test
