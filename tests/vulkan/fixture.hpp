// What the tests of the Vulkan runtime share.
#pragma once

#include <string>

#include "andon/inspect.hpp"
#include "runtime/vulkan/probes.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {

class OnDevice : public OnPath {
 protected:
  /// The number of the device that "vulkan" stands for.
  static int device() {
    const std::string id = Tensor::empty(f32, {1}, "vulkan").device();
    return std::stoi(id.substr(id.find(':') + 1));
  }
  static runtime::vulkan::Activity activity() { return runtime::vulkan::activity(device()); }
};

/// y = x + 1, for a vector of any length.
inline Graph increment_graph() {
  Graph graph;
  graph.output("y", graph.input("x", f32, {"n"}) + 1);
  return graph;
}

inline testing::AssertionResult increments(const Executable& executable, std::int64_t size = 100) {
  return matches(executable({{"x", Tensor::full(f32, {size}, 2)}})["y"].to("cpu"),
                 Tensor::full(f32, {size}, 3));
}

/// How the first kernel of a trial loops at these sizes.
inline std::string method_of(Trial& trial, const SizeValues& sizes = {}) {
  return describe(trial.executable(), trial.inputs(sizes)).kernels.at(0).method;
}

}  // namespace andon::test
