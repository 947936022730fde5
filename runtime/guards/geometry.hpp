// Which elements of its operands an element of a node depends on.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "runtime/reference/indexing.hpp"

namespace andon::runtime::guards {

/// One element of a node's value, by its place in row-major order.
struct Element {
  ir::NodeId node = ir::kNoNode;
  std::int64_t position = 0;
};

/// Evenly spaced elements of one node. Rows and columns stay lines through views, so their
/// positions are worked out once and not for each element.
struct Line {
  ir::NodeId node = ir::kNoNode;
  std::int64_t start = 0;
  std::int64_t step = 0;
  std::int64_t count = 1;

  static Line of(Element element) { return {element.node, element.position}; }
  Element operator[](std::int64_t i) const { return {node, start + i * step}; }
  bool operator==(const Line&) const = default;
};

/// Longer rows are cut into several lines, which bounds the memory that one takes.
inline constexpr std::int64_t kMaxLine = 4096;
void append_cut(std::vector<Line>& lines, const Line& line);

/// A graph at concrete sizes.
class Geometry {
 public:
  Geometry(const ir::Graph& graph, const SizeValues& sizes) : graph_(graph), sizes_(sizes) {}

  const ir::Graph& graph() const { return graph_; }
  const SizeValues& sizes() const { return sizes_; }
  const Dims& shape(ir::NodeId id) const;
  std::int64_t count(ir::NodeId id) const { return reference::element_count(shape(id)); }

  /// The offsets of a line's elements in memory of that placement, in order.
  std::vector<Line> offsets(const Line& line, const reference::Placement& placement) const;
  /// The operands' elements that a line of a view or of a concat consists of, in order.
  std::vector<Line> moved(const Line& line) const;
  /// The element that a gather copies when its index selects `along`.
  Element gathered(Element element, std::int64_t along) const;
  /// The terms of a scan, as one line of any length.
  Line prefix(Element element) const;
  /// The terms of a reduce or a scan, in order. For a contract, pairs: a line of a, then one of b.
  std::vector<Line> terms(Element element) const;

 private:
  std::vector<Line> concatenated(const Line& line) const;

  const ir::Graph& graph_;
  const SizeValues& sizes_;
  mutable std::unordered_map<ir::NodeId, Dims> shapes_;
};

}  // namespace andon::runtime::guards
