// These tests keep ordinary graphs off the slow paths. They check results and structure, not times.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "andon/inspect.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {

inline PlanInfo plan_of(Trial& trial, const SizeValues& sizes = {}) {
  TensorMap inputs = trial.inputs(sizes);
  // A tensor from the host would lose its strides on the way to the device.
  for (auto& [name, input] : inputs) {
    if (trial.options.device == "vulkan") input = Fenced(input, Fence::device, false).tensor();
  }
  return describe(trial.executable(), inputs);
}

inline KernelInfo only_kernel(Trial& trial, const SizeValues& sizes = {}) {
  const PlanInfo plan = plan_of(trial, sizes);
  EXPECT_EQ(plan.kernels.size(), 1);
  return plan.kernels.at(0);
}

inline bool has_method(const KernelInfo& kernel, const std::string& words) {
  return kernel.method.find(words) != std::string::npos;
}

/// Random values in a dense tensor, whose axes lie in memory in `order`, from the outermost.
inline Tensor laid_out(DType dtype, const Dims& shape, const std::vector<int>& order) {
  Dims strides(shape.size());
  std::int64_t count = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = std::exchange(count, count * shape[*axis]);
  }
  return random_tensor(dtype, {count}, count).view(shape, strides);
}

}  // namespace andon::test
