// What the primitives mean for one element. The interpreter and the guards' probe share it.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <span>

#include "ir/graph.hpp"

namespace andon::runtime::reference {

/// Double's precision within f32's range: what f32 would make Inf or 0 becomes so.
inline double in_f32_range(double value) {
  const auto single = static_cast<float>(value);
  return std::isinf(single) || single == 0 ? single : value;
}

/// An element of an `iota` or a `size`.
ir::Number counted(std::int64_t count, DType dtype);

/// Computes the elements of one map node. Results are not yet `in_f32_range`.
class Mapper {
 public:
  Mapper(const ir::Graph& graph, const ir::Node& map);
  ir::Number operator()(std::span<const ir::Number> operands) const;

 private:
  ir::ScalarOp op_;
  DType operand_;
  DType result_;
  bool rounds_operands_;
};

/// A reduction under way. Its result is not yet `in_f32_range`.
class Accumulator {
 public:
  Accumulator(ir::Reduction reduction, DType dtype);
  void add(ir::Number term);
  ir::Number result() const;

 private:
  ir::Reduction reduction_;
  DType dtype_;
  ir::Number state_;
};

/// What `index` selects along a gather's axis of size `extent`; nothing when it is out of range.
std::optional<std::int64_t> selected(const ir::Node& gather, std::int64_t index,
                                     std::int64_t extent);

/// The error for `index`, which comes `position`-th among the indices of `gather`.
[[noreturn]] void raise_index_error(const ir::Graph& graph, const SizeValues& sizes,
                                    ir::NodeId gather, std::int64_t position, std::int64_t index);

}  // namespace andon::runtime::reference
