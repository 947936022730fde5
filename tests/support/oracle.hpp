// The tests' source of right answers: the reference interpreter, run on the graph as it was
// written. The reference device interprets the simplified graph, and so would share any fault of
// the simplifier with the kernels under test.
#pragma once

#include <vector>

#include "andon/graph.hpp"
#include "andon/options.hpp"
#include "ir/graph/graph.hpp"

namespace andon::test {

/// The graph that the oracle interprets. Its only change is the rounding that `precision` asks for,
/// which is part of what the graph means.
ir::Graph oracle_graph(const Graph& graph, Precision precision);

/// The graph's outputs, and then its updates under their inputs' names.
std::vector<ir::Output> outputs_and_updates(const ir::Graph& graph);

/// The graph's outputs, with no guards, and each updated input's new value under its name. The
/// inputs stay as they are. Of the options, only `precision` and `sizes` matter. `weights` take the
/// place of the graph's own values, as they do for `compile`.
TensorMap reference_outputs(const Graph& graph, const TensorMap& inputs,
                            const Options& options = {}, const TensorMap& weights = {});

}  // namespace andon::test
