// How a call changes its updated inputs, such that a call that is stopped can leave them as they
// were.
//
// An update is a list of writes: of slices, of scattered elements, or of the whole tensor. What
// each write stores is also a hidden output of the graph, and is guarded as any output is. Where
// nothing else reads the input's old value, the write happens in place during the call, and another
// hidden output keeps the few elements that it overwrites. Otherwise it waits until the call has
// passed.
#pragma once

#include "ir/graph/graph.hpp"

namespace andon::codegen {

/// Lists the `writes` of a simplified graph's updates, and appends their hidden outputs.
ir::Graph expand_updates(ir::Graph graph);

/// A prepared graph that makes the writes which waited for the call to pass. Its inputs are all of
/// `prepared`'s, and then all of its hidden outputs. It has no outputs and no guards, and no
/// `writes` if there is nothing to do.
ir::Graph commit_graph(const ir::Graph& prepared);

}  // namespace andon::codegen
