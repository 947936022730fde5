// A graph with its options and tensors, as the command line names them.
#pragma once

#include "andon/graph.hpp"
#include "andon/options.hpp"
#include "arguments.hpp"

namespace andon::command {

struct Job {
  Graph graph;
  Options options;
  TensorMap inputs;  ///< These two hold only what the graph declares, and maybe not all of that.
  TensorMap weights;
};

Job load_job(const Arguments& arguments);

/// The options' sizes, and those that the tensors give.
SizeValues known_sizes(const Job& job);

/// An input error that says how to give the first tensor that is missing.
void require_tensors(const Job& job);
/// Gives random values to the tensors that are missing, and says whether there were any.
bool invent_tensors(Job& job);

}  // namespace andon::command
