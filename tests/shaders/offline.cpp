#include "tests/shaders/offline.hpp"

#include <map>

#include "support/strings.hpp"

namespace andon::test {
namespace {

Target gpu(std::string name, int subgroup, int threads, int shared_kib,
           std::vector<MatrixShape> shapes) {
  Target target{.name = std::move(name), .backend = Backend::vulkan};
  target.gpu.subgroup_size = subgroup;
  target.gpu.max_workgroup_threads = threads;
  target.gpu.shared_bytes = std::int64_t{shared_kib} << 10;
  target.gpu.rounds_f16_to_even = !shapes.empty();
  target.gpu.matrix_shapes = std::move(shapes);
  return target;
}

}  // namespace

std::vector<Target> other_gpus() {
  Target nvidia = find_target("vulkan-coopmat2");
  nvidia.name = "nvidia";
  nvidia.gpu.compute_units = 132;
  Target phone = gpu("phone", 16, 128, 16, {});
  phone.gpu.vulkan_minor = 2;
  phone.gpu.pins_subgroup_size = false;
  phone.gpu.preserves_inf_nan = false;
  phone.gpu.compute_units = 4;
  std::vector<Target> targets{
      nvidia,
      gpu("nvidia_16x8", 32, 1024, 48, {{16, 8, 16, f16}, {16, 8, 8, bf16}}),
      gpu("amd32", 32, 1024, 64, {{16, 16, 16, f16}, {16, 16, 16, bf16}}),
      gpu("amd64", 64, 1024, 32, {{16, 16, 16, f16}}),
      gpu("intel8", 8, 1024, 32, {{8, 8, 16, f16}, {8, 8, 16, bf16}}),
      gpu("intel16", 16, 1024, 48, {{1, 16, 16, f16}, {8, 16, 16, f16}}),
      gpu("intel32", 32, 1024, 48, {{8, 16, 16, f16}, {8, 16, 16, bf16}}),
      phone};
  for (int subgroup = 4; subgroup <= 128; subgroup *= 2) {
    targets.push_back(gpu(cat("subgroup", subgroup), subgroup, 256, 16, {{16, 16, 16, f16}}));
  }
  return targets;
}

OneKernel::OneKernel(const Graph& graph)
    : plan_(std::make_shared<const ir::Plan>(
          codegen::make_plan(codegen::prepare_graph(*ir::GraphAccess::graph(graph), {})))) {
  ensure(plan_->steps.size() == 1, "the test's graph has ", plan_->steps.size(), " kernels");
}

codegen::SizedStep OneKernel::sized(const Target& target, const SizeValues& sizes) const {
  return codegen::size_plan(plan_, target, {.sizes = sizes}).steps.front();
}

std::vector<vulkan::Shader> OneKernel::shaders(const Target& target,
                                               const SizeValues& sizes) const {
  return vulkan::generate_shaders(target, kernel(), sized(target, sizes).schedule);
}

Graph product(DType dtype, const Size& m, const Size& n, const Size& k) {
  Graph graph;
  graph.output("c", matmul(graph.input("a", dtype, {m, k}), graph.input("b", dtype, {k, n})));
  return graph;
}

Graph causal_attention(DType dtype, const Size& heads, const Size& queries, const Size& keys,
                       int depth) {
  Graph graph;
  const Value q = graph.input("q", dtype, {heads, queries, depth});
  const Value k = graph.input("k", dtype, {heads, keys, depth});
  const Value v = graph.input("v", dtype, {heads, keys, depth});
  graph.output("y", attention(q, k, v, {.causal = true, .offset = keys - queries}));
  return graph;
}

Graph gated_matvec(DType dtype, std::int64_t columns, std::int64_t depth) {
  Graph graph;
  const Value x = rms_norm(graph.input("x", dtype, {1, depth}), graph.input("w", dtype, {depth}));
  const Value gate = matmul(x, transpose(graph.input("gate", dtype, {columns, depth})));
  graph.output("y", silu(gate) * matmul(x, transpose(graph.input("up", dtype, {columns, depth}))));
  return graph;
}

Graph row_scatter(DType dtype, const Size& sources, const Size& columns) {
  Graph graph;
  const Value x = graph.input("x", dtype, {5000, columns});
  const Value at = graph.input("at", i64, {sources, 1});
  graph.output("y", scatter_add(x, at, graph.input("values", dtype, {sources, columns}), 0));
  return graph;
}

Graph first_ranks(DType dtype, const Size& rows, const Size& length, const Size& count) {
  Graph graph;
  graph.output("y", argsort(graph.input("x", dtype, {rows, length}), -1, true, count));
  return graph;
}

std::int64_t shared_bytes(const std::vector<std::uint32_t>& spirv) {
  enum Opcode : std::uint8_t {
    kTypeInt = 21,
    kTypeFloat = 22,
    kTypeVector = 23,
    kTypeArray = 28,
    kTypePointer = 32,
    kConstant = 43,
    kVariable = 59,
  };
  constexpr std::size_t kHeaderWords = 5;
  constexpr std::uint32_t kWorkgroupStorage = 4;
  std::map<std::uint32_t, std::int64_t> known;  // A type's bytes, or a constant's value.
  std::int64_t total = 0;
  for (std::size_t at = kHeaderWords; at < spirv.size(); at += spirv[at] >> 16) {
    const std::uint32_t* word = &spirv[at];
    switch (word[0] & 0xffff) {
      case kTypeInt:
      case kTypeFloat: known[word[1]] = word[2] / 8; break;
      case kTypeVector: known[word[1]] = known[word[2]] * word[3]; break;
      case kTypeArray: known[word[1]] = known[word[2]] * known[word[3]]; break;
      case kTypePointer: known[word[1]] = known[word[3]]; break;
      case kConstant: known[word[2]] = word[3]; break;
      case kVariable: total += word[3] == kWorkgroupStorage ? known[word[1]] : 0; break;
      default: break;
    }
  }
  return total;
}

}  // namespace andon::test
