// Every pair and triple of scalar ops. A compiler's peephole rules each match a few adjacent ops,
// so a wrong rule shows only when just those ops meet, which in random graphs is too rare.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "andon/ops.hpp"
#include "ir/graph/scalar_op.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {

struct ChainOp {
  ir::ScalarOp op = ir::ScalarOp::add;
  DType to = f32;  ///< For a cast.
};

/// How the ops f, g and h are joined, shown for ops of two operands.
enum class ChainShape : std::uint8_t {
  line,  ///< f(g(h(a, b), c), d)
  tree,  ///< f(g(a, b), h(c, d))
  fan,   ///< f(g(h(a, b), h(c, d)), h(e, f))
};

/// What is done with the rows of a chain's result.
enum class ChainEnd : std::uint8_t { store, max, min, sum, cumsum };

struct Chain {
  std::vector<ChainOp> ops;  ///< The outermost first.
  ChainShape shape = ChainShape::line;
  ChainEnd end = ChainEnd::store;
  /// Decides the order of each op's operands, and which are constants or repeat an earlier input.
  std::uint64_t seed = 0;
};

/// Every pair of the ops on `dtype` in several spellings, and every triple in each shape.
std::vector<Chain> stored_chains(DType dtype, Random& random);
/// Every op and every pair, under each reduction; and every op under a scan.
std::vector<Chain> reduced_chains(DType dtype, Random& random);

/// The data that chains read: one tensor of each type.
TensorMap chain_data(Random& random);

/// A graph with an output for each chain. Chains read different slices of the data, so they share
/// no value, and each reaches the device's compiler as it would alone.
class ChainGraph {
 public:
  /// Keeps a reference to `data`.
  ChainGraph(DType dtype, const TensorMap& data) : dtype_(dtype), data_(data) {}
  /// Adds an output, and gives the chain as a formula.
  std::string add_output(const Chain& chain);

  Graph graph;
  TensorMap inputs;

 private:
  struct Term {
    Value value;
    std::string text;
  };
  Term input(DType dtype);
  Term side_operand(DType dtype);
  Term apply(const ChainOp& step, std::vector<Term> operands);
  Term grow(const Chain& chain, std::size_t level);
  static Term converted(const Term& term, DType dtype);

  DType dtype_;
  const TensorMap& data_;
  std::map<DType, Value> sources_;
  std::int64_t slices_ = 0;
  int outputs_ = 0;
  // These two belong to the chain that is being added.
  Random random_{0};
  std::vector<Term> read_;
};

}  // namespace andon::test
