#include "tests/guards/checks.hpp"

namespace andon::test {
namespace {

class ImageFaults : public OnPath {};
ANDON_ON_PATHS(ImageFaults, one_path_a_backend());

TEST_P(ImageFaults, ANanInOnePixelOrOneFilterWeightIsReportedWithItsIndex) {
  Graph graph;
  const TensorMap healthy{{"x", random_tensor(f32, {2, 3, 9, 8}, 1)},
                          {"w", random_tensor(f32, {8, 3, 3, 3}, 2)},
                          {"depthwise", random_tensor(f32, {8, 1, 3, 3}, 3)},
                          {"up", random_tensor(f32, {8, 2, 3, 3}, 4)}};
  const auto input = [&](const std::string& name) {
    const Dims dims = healthy.at(name).shape();
    return graph.input(name, f32, Shape(dims.begin(), dims.end()));
  };
  Value y = input("x");
  y = relu(conv(y, input("w"), {.padding = {1}}));
  y = max_pool(conv(y, input("depthwise"), {.padding = {1}, .groups = 8}), {3},
               {.stride = {2}, .padding = {1}});
  graph.output(
      "y", resize(conv_transpose(y, input("up"), {.stride = {2}}), {13, 20}, ResizeMode::linear));
  expect_silent(graph, path().options(), healthy);
  for (const auto& [name, index] : std::map<std::string, Dims>{{"x", {1, 2, 8, 0}},
                                                               {"w", {5, 1, 0, 2}},
                                                               {"depthwise", {6, 0, 2, 1}},
                                                               {"up", {3, 1, 2, 0}}}) {
    TensorMap inputs = healthy;
    inputs[name] = planted(copy_of(healthy.at(name)), {{index, kNan}});
    expect_trip(graph, path().options(), inputs, {FaultKind::nan, "input", name, index});
  }
}

TEST_P(ImageFaults, AComputedMinusInfinityDoesNotPassForAPoolsPadding) {
  for (const bool has_mask : {false, true}) {
    Graph graph;
    const Value logs = log(graph.input("x", f32, {1, 1, 4})).named("logs");
    const Value mask = graph.input("mask", f32, {4});
    graph.output("y", max_pool(has_mask ? logs + mask : logs, {2}, {.padding = {1}}));
    TensorMap inputs{{"x", Tensor::full(f32, {1, 1, 4}, 1)},
                     {"mask", Tensor::from({0, -kInf, -kInf, 0}, {4})}};
    expect_silent(graph, path().options(), inputs);
    for (const std::int64_t edge : {0, 3}) {
      inputs["x"] = planted(Tensor::full(f32, {1, 1, 4}, 1), {{{0, 0, edge}, 0}});
      expect_trip(graph, path().options(), inputs,
                  {FaultKind::negative_inf, "log", "logs", {0, 0, edge}});
    }
  }
}

TEST_P(ImageFaults, ANanBetweenTheWindowsIsNeverRead) {
  Graph graph;
  const Value x = graph.input("x", f32, {1, 8, 7, 7});
  const Value w = graph.weight("w", random_tensor(f32, {16, 8, 2, 2}, 2));
  graph.output("y", conv(x, w, {.stride = {3}}));
  graph.output("pooled", max_pool(x, {2}, {.stride = {3}}));
  const Tensor pixels = planted(random_tensor(f32, {1, 8, 7, 7}, 1), {{{0, 3, 2, 4}, kNan}});
  expect_silent(graph, path().options(), {{"x", pixels}});
}

}  // namespace
}  // namespace andon::test
