// Helpers that schedule kernels and generate shaders for GPUs that are described, but not present.
#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <vector>

#include "andon/ops.hpp"
#include "codegen/pipeline.hpp"
#include "codegen/vulkan/emit/shader.hpp"

namespace andon::test {

namespace vulkan = codegen::vulkan;

/// Targets like NVIDIA's, AMD's, Intel's and a phone's, and then one for each subgroup size from 4
/// to 128.
std::vector<Target> other_gpus();

/// Runs a TEST_P on each of `other_gpus`.
class OnOtherGpus : public testing::TestWithParam<int> {
 protected:
  const Target target = other_gpus()[static_cast<std::size_t>(GetParam())];
};
#define ANDON_ON_OTHER_GPUS(Suite)                                       \
  INSTANTIATE_TEST_SUITE_P(                                              \
      , Suite, testing::Range(0, static_cast<int>(other_gpus().size())), \
      [](const auto& info) { return other_gpus()[static_cast<std::size_t>(info.param)].name; })

/// A graph that plans to one kernel.
class OneKernel {
 public:
  explicit OneKernel(const Graph& graph);
  const ir::Kernel& kernel() const { return *plan_->steps.front().kernel; }
  codegen::SizedStep sized(const Target& target, const SizeValues& sizes = {}) const;
  std::vector<vulkan::Shader> shaders(const Target& target, const SizeValues& sizes = {}) const;

 private:
  std::shared_ptr<const ir::Plan> plan_;
};

Graph product(DType dtype, const Size& m, const Size& n, const Size& k);
Graph causal_attention(DType dtype, const Size& heads, const Size& queries, const Size& keys,
                       int depth);

/// A norm of one row, and its gated product with two matrices of `columns` by `depth`.
Graph gated_matvec(DType dtype, std::int64_t columns, std::int64_t depth);
/// Adds `sources` rows of `columns` to those that their indices name, as an embedding's gradient.
Graph row_scatter(DType dtype, const Size& sources, const Size& columns);
Graph first_ranks(DType dtype, const Size& rows, const Size& length, const Size& count);

/// The bytes of a module's workgroup variables, counted from its SPIR-V.
std::int64_t shared_bytes(const std::vector<std::uint32_t>& spirv);

}  // namespace andon::test
