#include "engine/targets/self_test.hpp"

#include <algorithm>
#include <cmath>

#include "andon/ops.hpp"
#include "codegen/pipeline.hpp"
#include "engine/code_cache.hpp"
#include "runtime/backend.hpp"
#include "runtime/vulkan/device.hpp"
#include "support/disk_cache.hpp"
#include "support/interrupt.hpp"
#include "support/log.hpp"
#include "support/strings.hpp"

namespace andon::engine {
namespace {

using runtime::vulkan::Adapter;
using runtime::vulkan::Device;
using runtime::vulkan::Fault;

/// Large enough to be planned on the matrix units, with edges that no tile divides.
constexpr std::int64_t kRows = 72;
constexpr std::int64_t kColumns = 88;
constexpr std::int64_t kDepth = 64;
constexpr std::string_view kPassed = "passed";

/// Integers from -2 to 2, so that every sum is exact, in a pattern that no mix-up of rows, columns
/// or fragments preserves.
std::vector<float> pattern(std::int64_t count, std::uint32_t seed) {
  std::vector<float> values(static_cast<std::size_t>(count));
  for (float& value : values) {
    seed = seed * 1664525U + 1013904223U;
    value = static_cast<float>((seed >> 16) % 5) - 2;
  }
  return values;
}

/// a * transpose(b), for rows of `depth`.
std::vector<float> product(std::span<const float> a, std::span<const float> b, std::size_t depth) {
  std::vector<float> result;
  for (std::size_t row = 0; row < a.size(); row += depth) {
    for (std::size_t column = 0; column < b.size(); column += depth) {
      float sum = 0;
      for (std::size_t k = 0; k < depth; ++k) sum += a[row + k] * b[column + k];
      result.push_back(sum);
    }
  }
  return result;
}

/// Compiles and runs the graph with no Executable, since making one needs this test's verdict.
std::vector<float> run(Device& device, const Target& target, const andon::Graph& graph,
                       std::span<const Tensor> inputs) {
  const auto [module, sized] =
      codegen::Compiler(*ir::GraphAccess::graph(graph), {.guard = GuardMode::off}, target,
                        cached_code(target))
          .compile({}, {});
  const auto context = runtime::make_vulkan_context(device.index(), target.gpu, {});
  const std::size_t output_buffer = inputs.size();
  const Tensor output =
      Tensor::empty(graph.outputs()[0].dtype, sized->buffers[output_buffer].shape);
  std::vector<std::uint32_t> status(static_cast<std::size_t>(module->status_words));
  context->load(module)->run({inputs, {&output, 1}, status});
  std::vector<float> values = output.to_floats();
  if (device.should_fail(Fault::wrong_product)) values.back() += 1;
  return values;
}

std::string compare(std::span<const float> got, std::span<const float> expected, float tolerance) {
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (!(std::abs(got[i] - expected[i]) <= tolerance)) {
      return cat("element ", i, " is ", got[i], " and should be ", expected[i]);
    }
  }
  return std::string(kPassed);
}

std::string try_matmul(Device& device, const Target& target, DType type) {
  const std::vector<float> a = pattern(kRows * kDepth, 1);
  const std::vector<float> b = pattern(kColumns * kDepth, 2);
  andon::Graph graph;
  const Value left = graph.input("a", type, {kRows, kDepth});
  const Value right = graph.input("b", type, {kColumns, kDepth});
  graph.output("c", matmul(left, transpose(right), {.dtype = f32}));
  const std::array inputs{Tensor::from(a, {kRows, kDepth}, type),
                          Tensor::from(b, {kColumns, kDepth}, type)};
  return compare(run(device, target, graph, inputs), product(a, b, kDepth), 0);
}

/// Attention reduces and converts fragments, which a product doesn't. Each query is one of the
/// keys, and its score for that key is so far above the rest that it gets that key's row.
std::string try_attention(Device& device, const Target& target, DType type) {
  std::vector<float> keys = pattern(kColumns * kDepth, 3);
  for (float& value : keys) value = value > 0 ? 2.0F : -2.0F;
  const std::vector<float> values = pattern(kColumns * kDepth, 4);
  const auto last_rows = [](const std::vector<float>& all) {
    return std::vector<float>(all.end() - kRows * kDepth, all.end());
  };
  andon::Graph graph;
  const Value q = graph.input("q", type, {kRows, kDepth});
  const Value k = graph.input("k", type, {kColumns, kDepth});
  const Value v = graph.input("v", type, {kColumns, kDepth});
  graph.output("y", attention(q, k, v, {.scale = 1.0}));
  const std::array inputs{Tensor::from(last_rows(keys), {kRows, kDepth}, type),
                          Tensor::from(keys, {kColumns, kDepth}, type),
                          Tensor::from(values, {kColumns, kDepth}, type)};
  return compare(run(device, target, graph, inputs), last_rows(values), 0.05F);
}

using Trial = std::string (*)(Device&, const Target&, DType);

bool passes(Device& device, const Target& target, std::string_view path, DType type, Trial trial) {
  const Adapter& adapter = device.adapter();
  const std::string key = cat("self-test\n", adapter.identity, '\n', path, ' ', type);
  std::optional<std::string> verdict = cache_load(key);
  if (!verdict) {
    try {
      verdict = trial(device, target, type);
      cache_store(key, *verdict);
    } catch (const Error& error) {
      // A driver that refuses the shader has failed, though perhaps only this once, so that is not
      // remembered. Other errors say nothing of the path.
      if (error.kind() != ErrorKind::device || device.lost()) throw;
      verdict = error.what();
    }
  }
  if (*verdict == kPassed) return true;
  log(LogLevel::warn, cat(adapter.info.id, " (", adapter.info.name, ") failed the self-test of ",
                          path, " for ", type, ", so kernels won't use it: ", *verdict));
  return false;
}

Target test_matrix_paths(Device& device) {
  // This runs under the device's lock, which an interrupt's check might need.
  const InterruptScope uninterrupted(nullptr);
  Target target = device.adapter().info.target;
  GpuTarget& gpu = target.gpu;
  if (gpu.emulates_matrices) return target;  // No kernel uses them.
  for (const DType type : {f16, bf16}) {
    const auto of_type = [&](const MatrixShape& shape) { return shape.operand == type; };
    if (std::ranges::none_of(gpu.matrix_shapes, of_type)) continue;
    const auto passed = [&](std::string_view path, Trial trial) {
      return passes(device, target, path, type, trial);
    };
    if (passed("cooperative matrix", try_matmul)) {
      gpu.matrix2 = gpu.matrix2 && passed("cooperative matrix 2", try_attention);
      // Attention without matrix 2 is tried either way: another type's failure, or a narrower
      // target, turns matrix 2 off for this type too.
      Target narrowed = target;
      narrowed.gpu.matrix2 = false;
      if (passes(device, narrowed, "cooperative matrix in attention", type, try_attention))
        continue;
    }
    std::erase_if(gpu.matrix_shapes, of_type);
  }
  if (gpu.matrix_shapes.empty()) gpu.matrix2 = false;
  return target;
}

}  // namespace

Target tested_target(int device) {
  return runtime::vulkan::open_device(device)->target(test_matrix_paths);
}

}  // namespace andon::engine
