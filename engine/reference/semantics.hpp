// What the primitives mean for single elements. The reference interpreter and the guards' element
// interpreter both use these.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <span>

#include "ir/graph/graph.hpp"

namespace andon::engine::reference {

/// Keeps the precision of a double but the range of an f32: a value that would overflow or
/// underflow in f32 becomes an infinity or zero.
inline double in_f32_range(double value) {
  const auto single = static_cast<float>(value);
  return std::isinf(single) || single == 0 ? single : value;
}

/// An integer as an element of an `iota` or a `size` of type `dtype`.
ir::Number from_integer(std::int64_t count, DType dtype);

/// Computes elements of one map node. The caller applies `in_f32_range` to the results.
class MapEvaluator {
 public:
  MapEvaluator(const ir::Graph& graph, const ir::Node& map);
  ir::Number operator()(std::span<const ir::Number> operands) const;

 private:
  ir::ScalarOp op_;
  DType operand_;
  DType result_;
  bool rounds_operands_;
};

/// The running state of a reduction. The caller applies `in_f32_range` to the result.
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

/// Whether `a` belongs strictly before `b` in the result of `argsort`, whose operand has type
/// `dtype`.
bool sorts_before(const ir::Node& argsort, DType dtype, ir::Number a, ir::Number b);

/// The position that `index` selects along a gather's or a scatter's axis of size `extent`, or
/// nothing if it is out of range.
std::optional<std::int64_t> resolve_index(const ir::Node& gather, std::int64_t index,
                                          std::int64_t extent);

/// Throws the error for an out-of-range `index`, which is at `position` among the indices of
/// `gather`, which may also be a scatter.
[[noreturn]] void raise_index_error(const ir::Graph& graph, const SizeValues& sizes,
                                    ir::NodeId gather, std::int64_t position, std::int64_t index);

}  // namespace andon::engine::reference
