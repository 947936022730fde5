#include "tests/host/encoder.hpp"

#include <cmath>

#include "tests/support/spellings.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {

Graph encoder(int layers, const Size& length, int width, int heads) {
  Graph graph;
  int weights = 0;
  const auto weight = [&](const Dims& shape, double scale) {
    ++weights;
    return graph.weight(std::to_string(weights), random_tensor(f32, shape, weights, -scale, scale));
  };
  const auto linear = [&](const Value& x, int outputs) {
    const std::int64_t inputs = x.size(-1).value();
    const Value product = matmul(x, transpose(weight({outputs, inputs}, 1 / std::sqrt(inputs))));
    return product + weight({outputs}, 0.1);
  };
  const auto norm = [&](const Value& x) {
    const Value gain = weight({width}, 1);
    return layer_norm(x, gain, weight({width}, 0.1));
  };

  Value x = reshape(graph.input("x", f32, {length, width}), {1, length, width});
  for (int layer = 0; layer < layers; ++layer) {
    const Value q = split_heads(linear(x, width), heads);
    const Value k = split_heads(linear(x, width), heads);
    const Value v = split_heads(linear(x, width), heads);
    x = norm(x + linear(merge_heads(spell_attention(graph, q, k, v, {})), width));
    x = norm(x + linear(gelu(linear(x, 4 * width)), width));
  }
  graph.output("y", reshape(x, {length, width}));
  return graph;
}

}  // namespace andon::test
