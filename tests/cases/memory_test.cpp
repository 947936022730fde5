// Where tensors lie: strides, alignment, aliasing, and the device's own memory.
#include <algorithm>
#include <map>

#include "andon/op_table.hpp"
#include "ir/types/number.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class Memory : public OnPath {};
ANDON_ON_PATHS(Memory, all_paths());

/// One kernel of each skeleton, and a transpose, a gather and a concat, on square matrices of 32 or
/// more.
void check_every_skeleton(Trial& trial, const Value& a, const Value& b) {
  trial.check(a * b + transpose(a));
  trial.check(softmax(a + b));
  trial.check(cumsum(b, 1));
  trial.check(matmul(a, b));
  trial.check(attention(a, b, b));
  trial.check(concat({take(a, trial.input({16}, i32, 0, 31), 0), slice(b, 0, 16)}));
}

TEST_P(Memory, ShiftedTensorsGiveTheSameValues) {
  Trial trial(path());
  trial.placing.shifted = true;
  const Value a = trial.input({32, 32}, path().matrix_type());
  const Value b = trial.input({32, 32}, path().matrix_type());
  check_every_skeleton(trial, a, b);
  trial.check(logical_and(trial.input({64}, boolean), trial.weight({64}, bf16) > 0));
  trial.run();
}

/// Any op of the table, on new 16 x 16 inputs of the types that it takes.
Value apply_to_inputs(Trial& trial, const OpInfo& op) {
  const std::map<std::string_view, Attributes> needed{
      {"cast", {{"dtype", f16}}},
      {"bitcast", {{"dtype", u8}}},
      {"reshape", {{"shape", Shape{4, 64}}}},
      {"broadcast_to", {{"shape", Shape{2, 16, 16}}}},
      {"slice", {{"start", Size(3)}}},
      {"narrow", {{"size", Size(5)}}},
      {"arange", {{"size", Size(64)}}},
      {"update_slice", {{"axis", Size(0)}, {"start", Size(0)}}},
      {"scatter", {{"axis", Size(0)}}},
      {"scatter_add", {{"axis", Size(1)}}},
      {"einsum", {{"equation", Text{"ij->ji"}}}},
      {"top_k", {{"k", Size(5)}}},
      {"max_pool", {{"kernel_size", Size(3)}}},
      {"avg_pool", {{"kernel_size", Size(3)}}},
      {"unfold", {{"axis", Size(1)}, {"size", Size(3)}}},
      {"pad", {{"pad", Shape{1, 2}}}},
      {"resize", {{"size", Shape{21}}}},
      {"random_uniform", {{"shape", Shape{16, 16}}}},
      {"random_normal", {{"shape", Shape{16, 16}}}}};
  const bool takes_indices = op.name.starts_with("take") || op.name.starts_with("scatter");
  const bool takes_integers = op.name.starts_with("bitwise") || op.name.starts_with("shift");
  std::vector<Operand> operands;
  for (int i = 0; i < (op.name == "concat" ? 2 : op.min_operands); ++i) {
    if (op.name.starts_with("logical") || (op.name == "where" && i == 0)) {
      operands.emplace_back(trial.input({16, 16}, boolean));
    } else if (op.name.starts_with("random")) {
      operands.emplace_back(trial.input({}, i64, 0, 99));
    } else if (op.name.starts_with("conv") || op.name.ends_with("pool")) {
      operands.emplace_back(trial.input({8, 8, i == 0 ? 16 : 3}));
    } else if (takes_integers || (takes_indices && i == 1)) {
      operands.emplace_back(trial.input({16, 16}, i32, 0, 15));
    } else {
      operands.emplace_back(trial.input({16, 16}, f32, 0.5, 2));
    }
  }
  return apply(trial.graph, op.name, operands,
               needed.contains(op.name) ? needed.at(op.name) : Attributes{});
}

TEST_P(Memory, EveryOpTakesShiftedTensors) {
  for (const OpInfo& op : op_table()) {
    // Elementwise ops all load and store alike, and compiling each takes a software device long.
    if (path().is_vulkan() && op.attributes.empty() && !full_run()) continue;
    SCOPED_TRACE(op.name);
    Trial trial(path(), GuardMode::off);
    trial.placing.shifted = true;
    trial.check(apply_to_inputs(trial, op));
    trial.run();
  }
}

TEST_P(Memory, InputsAndOutputsMayHaveAnyStrides) {
  Trial trial(path());
  const Tensor pool = random_tensor(path().matrix_type(), {4000}, 1);
  const Value a = trial.given(pool.view({32, 32}, {1, 35}));
  const Value b = trial.given(pool.view({32, 32}, {-70, 2}, 3000));
  check_every_skeleton(trial, a, b);
  trial.placing.output_strides = {{"y0", {40, 1}}, {"y1", {1, 32}},  {"y2", {32, -1}},
                                  {"y3", {1, 33}}, {"y4", {-64, 2}}, {"y5", {33, 1}}};
  trial.run();
}

TEST_P(Memory, StridesMayBeNegativeOrZero) {
  Trial trial(path());
  trial.expect(trial.given(Tensor::from({0, 1, 2, 3}, {4}).view({4}, {-1}, 3)) + 1, {4, 3, 2, 1});
  trial.expect(sum(trial.given(Tensor::from({1, 2, 3}, {3}).view({4, 3}, {0, 1})), 0), {4, 8, 12});
  const TensorMap fenced = trial.run();
  for (const auto& [name, from_host] : trial.executable()(trial.inputs())) {
    EXPECT_TRUE(matches(from_host, fenced.at(name)));
  }
  const TensorMap repeated{{"y0", Tensor::empty(f32, {4}).view({4}, {0})}};
  EXPECT_TRUE(
      fails([&] { trial.executable()(trial.inputs(), repeated); }, ErrorKind::input, {"y0"}));
}

TEST_P(Memory, OneExecutableTakesDifferentLayoutsInTurn) {
  Graph graph;
  graph.output("y", graph.input("x", f32, {6, 8}) + 1);
  const Executable increment = compile(graph, path().options());
  const Tensor pool = random_tensor(f32, {200}, 1);
  for (const Dims& strides : {Dims{8, 1}, {9, 1}, {20, 1}, {1, 6}, {8, 1}}) {
    const TensorMap inputs{{"x", pool.view({6, 8}, strides)}};
    const TensorMap expected = reference_outputs(graph, inputs);
    EXPECT_TRUE(matches(run_fenced(increment, inputs, expected).at("y"), expected.at("y")));
  }
}

TEST_P(Memory, AnOutputMayBeItsOwnInput) {
  Graph squaring;
  const Value a = squaring.input("x", f32, {200, 200});
  squaring.output("y", matmul(a, a));
  const Tensor ones = Tensor::full(f32, {200, 200}, 1).to(path().device);
  compile(squaring, path().options())({{"x", ones}}, {{"y", ones}});
  EXPECT_TRUE(matches(ones, Tensor::full(f32, {200, 200}, 200)));

  Graph transposing;
  transposing.output("y", transpose(transposing.input("x", f32, {70, 70})));
  const Tensor x = random_tensor(f32, {70, 70}, 1).to(path().device);
  compile(transposing, path().options())({{"x", x}}, {{"y", x}});
  EXPECT_TRUE(matches(x, random_tensor(f32, {70, 70}, 1).view({70, 70}, {1, 70})));
}

TEST_P(Memory, AnOutputMayPartlyOverlapAnInput) {
  Graph graph;
  graph.output("y", graph.input("x", f32, {1000}) * 2);
  const Tensor both = random_tensor(f32, {1004}, 1).to(path().device);
  const Tensor expected = reference_outputs(graph, {{"x", random_tensor(f32, {1000}, 1)}}).at("y");
  const Tensor y = both.view({1000}, {1}, 4);
  compile(graph, path().options())({{"x", both.view({1000})}}, {{"y", y}});
  EXPECT_TRUE(matches(y, expected));
}

TEST_P(Memory, TensorsStayOnTheDeviceBetweenCalls) {
  Graph graph;
  graph.output("y", graph.input("x", f32, {1000}) * 2);
  const Executable twice = compile(graph, path().options());
  Tensor x = Tensor::full(f32, {1000}, 1).to(path().device);
  for (int call = 0; call < 5; ++call) {
    x = twice({{"x", x}})["y"];
    EXPECT_EQ(x.device(), twice.device());
  }
  EXPECT_TRUE(matches(x, Tensor::full(f32, {1000}, 32)));
}

TEST_P(Memory, ScratchIsReusedWithoutMixingValues) {
  Trial trial(path());
  const Value first = trial.input({"n", 24});
  const Value weight = trial.weight({24, 24});
  Value x = first;
  for (int layer = 0; layer < 4; ++layer) x = rms_norm(x + tanh(matmul(x, weight)), 1);
  trial.check(x + softmax(first), 1e-4);
  for (const std::int64_t n : {3, 40, 3}) trial.run({{"n", n}});
}

TEST_P(Memory, ANameBoundToTwoSizesIsRefused) {
  Graph graph;
  const Value a = graph.input("left", f32, {"n"});
  graph.output("y", a + graph.input("right", f32, {"n"}));
  const TensorMap inputs{{"left", Tensor::full(f32, {17}, 1)},
                         {"right", Tensor::full(f32, {1}, 1)}};
  const Tensor y = Tensor::full(f32, {17}, 5);
  EXPECT_TRUE(fails([&] { compile(graph, path().options())(inputs, {{"y", y}}); }, ErrorKind::input,
                    {"left", "right", "17"}));
  EXPECT_TRUE(matches(y, Tensor::full(f32, {17}, 5)));
}

TEST_P(Memory, AStrideMayPassFourGigabytes) {
  constexpr std::int64_t kStride = std::int64_t{1} << 30;
  const auto mapping = sparse_mapping((2 * kStride + 4) * 4);
  auto* data = reinterpret_cast<float*>(mapping.get());
  for (int row = 0; row < 3; ++row) std::fill_n(data + row * kStride, 4, 1.0F);
  Graph graph;
  graph.output("y", sum(graph.input("x", f32, {3, 4})));
  const Tensor x = Tensor::wrap(data, f32, {3, 4}, {kStride, 1});
  EXPECT_EQ(compile(graph, path().options())({{"x", x}})["y"].at({}), 12);
}

TEST_P(Memory, ATensorMayPassTwoBillionElements) {
  ANDON_FULL_ONLY();
  constexpr std::int64_t kLength = (std::int64_t{1} << 31) + 8;
  const auto mapping = sparse_mapping(2 * kLength);
  ir::store_number(mapping.get() + 2 * (kLength - 1), f16, {.real = 7});
  Graph graph;
  graph.output("y", max(graph.input("x", f16, {kLength})));
  try {
    const Tensor x = Tensor::wrap(mapping.get(), f16, {kLength});
    EXPECT_EQ(compile(graph, path().options())({{"x", x}})["y"].at({}), 7);
  } catch (const Error& error) {
    // A device that can't address it must say so.
    EXPECT_TRUE(path().is_vulkan() && error.kind() == ErrorKind::limit) << error.what();
  }
}

class SmallDevice : public OnPath {};
ANDON_ON_PATHS(SmallDevice, vulkan_paths());

TEST_P(SmallDevice, EverySkeletonRunsWithTwoWorkgroupsToADispatch) {
  Trial trial(path());
  trial.target.emplace(path().resolve()).gpu.max_workgroups = {1, 2, 1};
  const Value a = trial.input({200, 200}, path().matrix_type());
  check_every_skeleton(trial, a, trial.input({200, 200}, path().matrix_type()));
  trial.run();
}

TEST_P(SmallDevice, KernelsFitItsSharedMemory) {
  for (const std::int64_t bytes : {16 << 10, 32 << 10}) {
    Trial trial(path());
    Target& target = trial.target.emplace(path().resolve());
    target.gpu.shared_bytes = std::min(bytes, target.gpu.shared_bytes);
    const DType dtype = path().matrix_type();
    const Value a = trial.input({256, 256}, dtype);
    trial.check(matmul(a, trial.input({256, 256}, dtype)));
    const Value memory = trial.input({70, 256}, dtype);
    trial.check(attention(trial.input({40, 256}, dtype), memory, memory));
    trial.run();
  }
}

}  // namespace
}  // namespace andon::test
