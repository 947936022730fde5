#include "tests/support/decoder.hpp"

#include <cmath>

#include "andon/ops.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {

Graph Decoder::graph() const {
  Graph g;
  const Size seq = "seq";
  const Size past = "past";
  int weights = 0;
  const auto weight = [&](const Dims& shape, double scale) {
    ++weights;
    return g.weight("w" + std::to_string(weights),
                    random_tensor(dtype, shape, weights, -scale, scale));
  };
  const auto linear = [&](const Value& x, int outputs) {
    const std::int64_t inputs = x.size(-1).value();
    return matmul(x, transpose(weight({outputs, inputs}, 1 / std::sqrt(inputs))));
  };
  const auto by_head = [&](const Value& x, int heads) {
    return transpose(reshape(linear(x, heads * kDepth), {seq, heads, kDepth}), {1, 0, 2});
  };
  const auto remember = [&](const std::string& name, const Value& added) {
    const Value cache = g.input(name, dtype, {kGroups, capacity, kDepth});
    const Value longer = update_slice(cache, added, 1, past);
    g.update(cache, longer);
    return narrow(longer, 1, 0, past + seq);
  };

  Value x = g.input("x", dtype, {seq, kWidth});
  constexpr int kHalf = kDepth / 2;
  const Tensor frequencies = tabulate(
      f32, {kDepth}, [](std::int64_t i) { return std::pow(0.3, static_cast<double>(i % kHalf)); });
  const Value angles = reshape(cast(g.arange(seq) + past, f32), {seq, 1}) * g.constant(frequencies);
  const Value cosines = cast(cos(angles), dtype);
  const Value sines = cast(sin(angles), dtype);
  const auto rotate = [&](const Value& v) {
    return v * cosines + concat({-narrow(v, 2, kHalf, kHalf), narrow(v, 2, 0, kHalf)}, 2) * sines;
  };
  for (int layer = 0; layer < layers; ++layer) {
    Value h = rms_norm(x, weight({kWidth}, 1));
    const Value q = by_head(h, kHeads);
    const Value k = by_head(h, kGroups);
    const Value v = by_head(h, kGroups);
    const Value keys = remember("keys" + std::to_string(layer), rotate(k));
    const Value values = remember("values" + std::to_string(layer), v);
    const Value mixed = attention(rotate(q), keys, values, {.causal = true, .offset = past});
    x = x + linear(reshape(transpose(mixed, {1, 0, 2}), {seq, kWidth}), kWidth);
    h = rms_norm(x, weight({kWidth}, 1));
    const Value gate = silu(linear(h, 2 * kWidth));
    x = x + linear(gate * linear(h, 2 * kWidth), kWidth);
  }
  g.output("y", x);
  return g;
}

std::vector<Tensor> Decoder::inputs(const std::string& device) const {
  std::vector<Tensor> tensors{random_tensor(dtype, {1, kWidth}, 1)};
  for (int i = 0; i < 2 * layers; ++i) {
    tensors.push_back(Tensor::full(dtype, {kGroups, capacity, kDepth}, 0).to(device));
  }
  return tensors;
}

}  // namespace andon::test
