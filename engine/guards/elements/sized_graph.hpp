// A graph at concrete sizes, and the dependences between its elements: which elements of its
// operands each element of a node is computed from.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "engine/reference/indexing.hpp"

namespace andon::engine::guards {

/// One element of a node's value, identified by its position in row-major order.
struct Element {
  ir::NodeId node = ir::kNoNode;
  std::int64_t position = 0;
};

/// Evenly spaced elements of one node, such as a row or a column. A view maps a range to a few
/// ranges, so positions are computed once for a range and not for each element.
struct ElementRange {
  ir::NodeId node = ir::kNoNode;
  std::int64_t start = 0;
  std::int64_t step = 0;
  std::int64_t count = 1;

  static ElementRange of(Element element) { return {element.node, element.position}; }
  Element operator[](std::int64_t i) const { return {node, start + i * step}; }
  bool operator==(const ElementRange&) const = default;
};

/// Longer rows are cut into several ranges, which bounds the memory that one range's values take.
inline constexpr std::int64_t kMaxRangeLength = 4096;
/// Appends `range`, in pieces of at most kMaxRangeLength elements.
void append_in_pieces(std::vector<ElementRange>& ranges, const ElementRange& range);
std::vector<ElementRange> in_pieces(const ElementRange& range);

class SizedGraph {
 public:
  SizedGraph(const ir::Graph& graph, const SizeValues& sizes) : graph_(graph), sizes_(sizes) {}

  const ir::Graph& graph() const { return graph_; }
  const SizeValues& sizes() const { return sizes_; }
  const Dims& shape(ir::NodeId id) const;
  std::int64_t count(ir::NodeId id) const { return reference::element_count(shape(id)); }

  /// The memory offsets of a range's elements in an array with that layout, as ranges, in order.
  std::vector<ElementRange> offsets(const ElementRange& range,
                                    const reference::StridedLayout& layout) const;
  /// For a range of a view, a concat, a window or an update_slice: the operands' elements that it
  /// copies, in order.
  std::vector<ElementRange> copied_from(const ElementRange& range) const;
  /// The element that a gather copies when its index selects position `along` of the gathered axis.
  Element gathered(Element element, std::int64_t along) const;
  /// The line of `operand` through `element`, along the axis of that element's node. It is a single
  /// range, which may exceed kMaxRangeLength.
  ElementRange line(Element element, ir::NodeId operand) const;
  /// The position of `element` along the axis of its node.
  std::int64_t along_axis(Element element) const;
  /// The terms that one element of a scan sums, as a single range that may exceed kMaxRangeLength.
  ElementRange prefix(Element element) const;
  /// The terms of one element of a reduction, a scan, a sort or a product, in order. For a product
  /// the ranges alternate between the left operand and the right.
  std::vector<ElementRange> terms(Element element) const;

 private:
  std::vector<ElementRange> concatenated(const ElementRange& range) const;
  std::vector<ElementRange> updated(const ElementRange& range) const;
  std::vector<ElementRange> windowed(const ElementRange& range) const;
  std::vector<ElementRange> product_terms(Element element) const;
  std::vector<ElementRange> reduction_terms(Element element) const;

  const ir::Graph& graph_;
  const SizeValues& sizes_;
  mutable std::unordered_map<ir::NodeId, Dims> shapes_;
};

}  // namespace andon::engine::guards
