// Builds a graph, compiles it to one kernel, calls it, and catches a guard's report.
#include <andon/andon.hpp>
#include <cmath>
#include <cstdio>

int main() {
  andon::Graph graph;
  auto x = graph.input("x", andon::f32, {"rows", 4});
  auto e = exp_sub(x, max(x, -1, andon::keepdims));
  graph.output("y", normalize(e, sum(e, -1, andon::keepdims)));
  auto softmax = andon::compile(graph, {.device = "cpu"});

  andon::Tensor y = softmax({{"x", andon::Tensor::from({0, 0, 0, std::log(5.0F)}, {1, 4})}})["y"];
  for (float value : y.to_floats()) std::printf("%.3f\n", value);

  try {
    softmax({{"x", andon::Tensor::full(andon::f32, {2, 4}, -INFINITY)}});
  } catch (const andon::GuardError& error) {
    std::puts(error.what());
  }
}
