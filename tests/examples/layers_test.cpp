// The graphs of examples/, on every path.
#include <cmath>
#include <set>

#include "andon/inspect.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

TensorMap random_tensors(const std::vector<Port>& ports, const SizeValues& sizes, bool weights) {
  TensorMap tensors;
  for (const Port& port : ports) {
    Dims shape;
    for (const Size& size : port.shape) shape.push_back(size.evaluate(sizes));
    // Rows of about unit length keep every stage's values near 1, so that each one's error shows.
    const double high =
        weights && shape.size() == 2 ? std::sqrt(3.0 / static_cast<double>(shape[1])) : 1;
    const double low = is_float(port.dtype) ? -high : 0;
    tensors[port.name] =
        random_tensor(port.dtype, shape, tensors.size() + (weights ? 100 : 0), low, high);
  }
  return tensors;
}

struct Example {
  Example(const std::string& name, const SizeValues& sizes)
      : graph(Graph::load("examples/" + name + ".andon")),
        inputs(random_tensors(graph.inputs(), sizes, false)),
        weights(random_tensors(graph.weights(), sizes, true)),
        expected(reference_outputs(graph, inputs, {}, weights)) {}

  Graph graph;
  TensorMap inputs;
  TensorMap weights;
  TensorMap expected;
};

class Examples : public OnPath {
 protected:
  /// Gives the skeletons that ran.
  static std::multiset<std::string> expect_right(const Example& example) {
    Options options = path().options();
    // With f32 operands a cooperative path would run the plain path's kernels.
    if (path().is_cooperative()) options.precision = Precision::f16;
    const Executable executable = compile(example.graph, options, example.weights);
    for (const auto& [name, tensor] : executable(example.inputs)) {
      EXPECT_TRUE(
          matches(tensor, example.expected.at(name), path().is_cooperative() ? 1e-2 : 1e-4));
    }
    std::multiset<std::string> skeletons;
    for (const KernelInfo& kernel : describe(executable, example.inputs).kernels) {
      skeletons.insert(kernel.skeleton);
    }
    return skeletons;
  }
};
ANDON_ON_PATHS(Examples, all_paths());

TEST_P(Examples, SoftmaxInFourPassesIsOneKernel) {
  static const Example example("softmax", {{"rows", 3}});
  EXPECT_EQ(expect_right(example), std::multiset<std::string>{"reduce"});
}

TEST_P(Examples, BertLayerMatchesTheReferenceInAtMostNineKernels) {
  static const Example example("bert_layer", {{"batch", 2}, {"seq", 9}});
  const auto skeletons = expect_right(example);
  EXPECT_LE(skeletons.size(), 9);
  EXPECT_EQ(skeletons.count("attention"), 1);
}

TEST_P(Examples, LlamaLayerMatchesTheReferenceInAtMostTwelveKernels) {
  static const Example example("llama_layer", {{"batch", 2}, {"seq", 19}});
  const auto skeletons = expect_right(example);
  EXPECT_LE(skeletons.size(), 12);
  EXPECT_EQ(skeletons.count("attention"), 1);
}

}  // namespace
}  // namespace andon::test
