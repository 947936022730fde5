
#include "engine/engine.hpp"
#include "support/strings.hpp"
#include "tests/guards/checks.hpp"
#include "tests/support/environment.hpp"

namespace andon::test {
namespace {

struct Encoder {
  int layers = 0;
  std::int64_t tokens = 0;
  std::int64_t heads = 0;
  std::int64_t width = 0;
};

/// The layers share their weights, to keep the test's memory small. The first takes the root of an
/// input that is added to its keys, where a fault can be planted.
Graph encoder_graph(const Encoder& size) {
  Graph g;
  const auto weight = [&](std::int64_t rows, std::int64_t columns) {
    const std::size_t count = g.weights().size();
    return g.weight(cat("w", count), random_tensor(f32, {rows, columns}, count, -0.05, 0.05));
  };
  const auto split = [&](const Value& x) {
    return transpose(reshape(x, {size.tokens, size.heads, -1}), {1, 0, 2});
  };
  const std::int64_t width = size.width;
  const std::vector<Value> w{weight(width, width),     weight(width, width),
                             weight(width, width),     weight(width, width),
                             weight(width, 4 * width), weight(4 * width, width)};
  Value x = g.input("x", f32, {size.tokens, width});
  for (int layer = 0; layer < size.layers; ++layer) {
    Value keys = matmul(x, w[1]);
    if (layer == 0) keys = keys + sqrt(g.input("shift", f32, x.shape())).named("root");
    const Value heads = attention(split(matmul(x, w[0])), split(keys), split(matmul(x, w[2])));
    x = layer_norm(x + matmul(reshape(transpose(heads, {1, 0, 2}), x.shape()), w[3]), 1, 0);
    x = layer_norm(x + matmul(gelu(matmul(x, w[4])), w[5]), 1, 0);
  }
  g.output("y", x);
  return g;
}

void diagnose_in(const Encoder& size, const Options& options) {
  const Executable executable = compile(encoder_graph(size), options);
  const Dims shape{size.tokens, size.width};
  const Dims bad{size.tokens - 3, size.width - 5};
  const TensorMap inputs{{"x", random_tensor(f32, shape, 1)},
                         {"shift", planted(Tensor::full(f32, shape, 0), {{bad, -1}})}};
  const auto sized = engine::ExecutableAccess::engine(executable)
                         .plan_for(engine::in_port_order(executable.inputs(), inputs));
  for (const codegen::SizedBuffer& buffer : sized->buffers) {
    EXPECT_LT(buffer.bytes, size.heads * size.tokens * size.tokens * 4) << "a score matrix";
  }

  const std::int64_t compiled = statistics().kernels_compiled;
  const std::optional<GuardReport> report = stop_report(executable, inputs);
  EXPECT_TRUE(names(report, {FaultKind::nan, "sqrt", "root", bad}));
  EXPECT_EQ(statistics().kernels_compiled, compiled) << "the diagnosis needed another plan";
}

class Encoders : public OnPath {};
ANDON_ON_PATHS(Encoders, one_path_a_backend());

TEST_P(Encoders, ANanIsTracedThroughEveryLayerWithTheCallsOwnKernels) {
  diagnose_in({.layers = 3, .tokens = 96, .heads = 2, .width = 32}, path().options());
}

TEST(FullSizeEncoder, ANanIsTracedThroughTwelveLayers) {
  ANDON_FULL_ONLY();
  diagnose_in({.layers = 12, .tokens = 512, .heads = 12, .width = 768}, {.device = "cpu"});
}

}  // namespace
}  // namespace andon::test
