// The types i8 and u8, and `bitcast`.
#include <cstring>

#include "andon/op_table.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class Bytes : public OnPath {};
ANDON_ON_PATHS(Bytes, all_paths());

Value whole_numbers(Trial& trial, const Dims& values, DType dtype) {
  return trial.given(Tensor::from_integers(values, {std::ssize(values)}, dtype));
}

// Each result is widened, so that a store's truncation can't stand in for the op's own wrapping.
TEST_P(Bytes, ArithmeticWrapsAfterEachOp) {
  Trial trial(path());
  const Value s = whole_numbers(trial, {-128, -1, 100, 127}, i8);
  const Value u = whole_numbers(trial, {0, 1, 200, 255}, u8);
  const auto expect = [&](const Value& x, const std::vector<double>& answer) {
    trial.expect(cast(x, i32), answer);
  };
  expect(s + 100, {-28, 99, -56, -29});
  expect(s * s, {0, 1, 16, 1});
  expect(-s, {-128, 1, -100, -127});
  expect(abs(s), {-128, 1, 100, 127});
  expect(floor_div(s, -1), {-128, 1, -100, -127});
  expect(pow(s, 5), {0, -1, 0, 127});
  expect(floor_div(u + 100, 2), {50, 50, 22, 49});
  expect(u - 2, {254, 255, 198, 253});
  expect(-u, {0, 255, 56, 1});
  expect(mod(u, 7), {0, 1, 4, 3});
  trial.expect(u - 1 > u, {1, 0, 0, 0});
  trial.run();
}

TEST_P(Bytes, ShiftsTakeAnyCountAndOnlyI8KeepsItsSign) {
  Trial trial(path());
  const Value s = whole_numbers(trial, {-128, -3, -3, 100, 100}, i8);
  const Value count = whole_numbers(trial, {1, 7, 8, 40, -1}, i8);
  trial.expect(cast(shift_left(s, count), i32), {0, -128, 0, 0, 0});
  trial.expect(shift_right(s, count), {-64, -1, -1, 0, 0});
  trial.expect(shift_right(bitcast(s, u8), bitcast(count, u8)), {64, 1, 0, 0, 0});
  trial.run();
}

TEST_P(Bytes, FloatsSaturateAndIntegersWrap) {
  Trial trial(path(), GuardMode::off);
  const Value x = trial.given(Tensor::from({-1e30F, -128.9F, -0.9F, 127.9F, 300, kNan}, {6}));
  trial.expect(cast(x, i8), {-128, -128, 0, 127, 127, 0});
  trial.expect(cast(x, u8), {0, 0, 0, 127, 255, 0});
  const Value wide = whole_numbers(trial, {-1, 128, 257, (std::int64_t{1} << 40) + 3}, i64);
  trial.expect(cast(cast(wide, i8), f32), {-1, -128, 1, 3});
  trial.expect(cast(cast(wide, u8), f32), {255, 128, 1, 3});
  trial.expect(sum(trial.graph.arange(300, u8) < 10), {20});
  trial.run();
}

TEST_P(Bytes, SumsAreI64AndExtremaKeepTheType) {
  Trial trial(path());
  const Value u = whole_numbers(trial, {200, 255, 3}, u8);
  EXPECT_EQ(sum(u).dtype(), i64);
  EXPECT_EQ(max(u).dtype(), u8);
  trial.expect(sum(u), {458});
  trial.expect(cumsum(u), {200, 455, 458});
  trial.expect(max(u), {255});
  trial.expect(min(bitcast(u, i8)), {-56});
  trial.expect(sort(u), {3, 200, 255});
  trial.expect(matmul(u, u), {74});
  trial.expect(matmul(u, u, {.dtype = i32}), {105034});
  trial.expect(cast(scatter_add(u, whole_numbers(trial, {0, 0, 2}, u8), u, 0), i32), {143, 255, 6});
  const Value none = trial.input({Size::named("n")}, i8);
  trial.expect(andon::apply(trial.graph, "max_or_lowest", std::vector<Operand>{none}, {}), {-128});
  trial.run({{"n", 0}});
}

TEST_P(Bytes, EverySkeletonLoadsAndStoresThem) {
  for (const std::int64_t columns : {64, 37}) {
    Trial trial(path());
    const Value s = trial.input({33, columns}, i8, -128, 127);
    const Value u = trial.weight({33, columns}, u8, 0, 255);
    trial.check(s + cast(u, i8));
    trial.check(transpose(u) * 3);
    trial.check(max(s, 0));
    trial.check(take(u, trial.input({9}, i8, -33, 32), 0));
    const Value product = matmul(cast(s, f32), transpose(cast(u, f32)));
    trial.check(cast(product / 1024, i8));
    trial.run();
  }
}

TEST_P(Bytes, ABitcastKeepsEveryByteOfEveryType) {
  // As f32 these are 1, -0, a subnormal, and NaNs that are quiet, signalling and negative.
  const Tensor words = Tensor::from_integers(
      {0x3f800000, INT32_MIN, 1, 0x7fc00123, 0x7f800001, -2, 0x12345678, -0x1234567}, {2, 4}, i32);
  const auto viewed = [&](DType dtype) {
    return Tensor::wrap(words.data(), dtype, {2, 16 / size_of(dtype)});
  };
  Graph graph;
  TensorMap inputs;
  for (const DType from : {f32, i32, i64, i8, u8}) {
    const std::string name(to_string(from));
    inputs[name] = viewed(from);
    const Value x = graph.input(name, from, {2, 16 / size_of(from)});
    for (const DType to : {f32, i32, i64, i8, u8}) {
      graph.output(name + "_" + std::string(to_string(to)), bitcast(x, to));
    }
  }
  const Options reference{.device = "reference", .guard = GuardMode::off};
  for (const Options& options : {path().options(GuardMode::off), reference}) {
    for (const auto& [name, result] : compile(graph, options)(inputs)) {
      const Tensor bytes = result.to("cpu");
      ASSERT_EQ(bytes.shape(), viewed(bytes.dtype()).shape()) << name;
      EXPECT_EQ(std::memcmp(bytes.data(), words.data(), 32), 0) << name << " " << options.device;
    }
  }
}

TEST(Bitcast, RefusesTypesAndShapesThatItCannotView) {
  Graph g;
  const auto message = [](const Value& x, DType dtype) {
    try {
      bitcast(x, dtype);
    } catch (const Error& error) {
      return std::string(error.what());
    }
    return std::string();
  };
  constexpr auto kAbsent = std::string::npos;
  EXPECT_NE(message(g.input("h", f16, {4}), u8).find("h is f16[4]"), kAbsent);
  EXPECT_NE(message(g.input("u", u8, {4}), boolean).find("can't give bool"), kAbsent);
  EXPECT_NE(message(g.input("odd", u8, {6}), i32).find("a multiple of 4"), kAbsent);
  EXPECT_NE(message(g.input("one", f32, {}), u8).find("a last axis"), kAbsent);
}

TEST(Bitcast, AndByteConstantsSurviveTheTextFormat) {
  const Graph graph =
      Graph::parse("input x: u8[n, 4]\ny = bitcast(add(x, 200), dtype=f32)\noutput y\n");
  const std::string text = graph.to_text();
  EXPECT_EQ(Graph::parse(text).to_text(), text);
  const Tensor x = Tensor::from_integers({56, 56, 184, 119}, {1, 4}, u8);
  EXPECT_TRUE(matches(compile(Graph::parse(text))({{"x", x}})["y"], Tensor::from({1}, {1, 1})));
}

}  // namespace
}  // namespace andon::test
