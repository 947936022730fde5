// A graph under test, with its data and its right answers.
//
//   TEST_P(Rows, SoftmaxIsOneKernel) {
//     Trial trial(path());
//     trial.check(softmax(trial.input({"rows", 33})));
//     trial.run({{"rows", 5}});
//     EXPECT_EQ(trial.kernels(), "reduce");
//   }
#pragma once

#include <optional>
#include <source_location>
#include <string>
#include <vector>

#include "andon/executable.hpp"
#include "andon/ops.hpp"
#include "tests/support/fenced.hpp"
#include "tests/support/oracle.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {

/// Runs the graph fenced, and expects every output to match the reference. With no `tolerance`,
/// each has its type's usual one.
void expect_like_reference(const Graph& graph, const Options& options, const TensorMap& inputs,
                           std::optional<double> tolerance = {}, const TensorMap& weights = {});

class Trial {
 public:
  using Location = std::source_location;
  explicit Trial(const Path& path, GuardMode guard = GuardMode::on)
      : options(path.options(guard)) {}

  /// An input that each run fills as `random_tensor` does.
  Value input(const Shape& shape, DType dtype = f32, double low = -1, double high = 1);
  /// An input that holds `data`, with its strides. A `shape` may give its sizes names.
  Value given(const Tensor& data, const std::optional<Shape>& shape = {});
  Value weight(const Dims& shape, DType dtype = f32, double low = -1, double high = 1);

  /// An output that must match the reference; by default to its type's usual tolerance.
  /// Returns its name.
  std::string check(const Value& value, std::optional<double> tolerance = {},
                    Location at = Location::current());
  /// An output that must match `answer`, which is repeated if it is short. So must the reference.
  std::string expect(const Value& value, const std::vector<double>& answer, double tolerance = 0,
                     Location at = Location::current());

  /// Compiles on first use, runs fenced at these sizes, and checks every output.
  TensorMap run(const SizeValues& sizes = {});
  /// The skeletons of the last run, such as "reduce matmul".
  std::string kernels() const;
  const Executable& executable();
  TensorMap inputs(const SizeValues& sizes = {}) const;

  Graph graph;
  Options options;
  std::optional<Target> target;  ///< In place of the path's own.
  Placing placing;

 private:
  struct Input {
    Port port;
    double low = 0;
    double high = 0;
    Tensor data{};
  };
  struct Check {
    std::string name;
    double tolerance = 0;
    std::vector<double> answer;
    Location at;
  };
  Value declare(Input input);

  std::vector<Input> inputs_;
  std::vector<Check> checks_;
  int weights_ = 0;
  std::optional<Executable> executable_;
  TensorMap last_inputs_;
};

}  // namespace andon::test
