// Loading a saved call that tripped a guard, in order to replay it.
#pragma once

#include <string>

#include "andon/graph.hpp"
#include "andon/options.hpp"
#include "andon/tensor.hpp"

namespace andon {

/// A call that tripped a guard, as `Options::reproducer_dir` saved it.
/// `compile(r.graph, r.options, r.weights)(r.inputs)` trips the same guard.
struct Reproducer {
  Graph graph;
  TensorMap inputs;
  TensorMap weights;
  /// The call's guard mode, precision, epsilon, sample rate and sizes. The rest are the defaults,
  /// since the machine that replays it may have other devices.
  Options options;
};

/// `folder` is a GuardReport's `reproducer`, or a `reproducer_dir`, which stands for its newest.
Reproducer load_reproducer(const std::string& folder);

}  // namespace andon
