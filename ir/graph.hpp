// The graph of primitives. Nodes are in topological order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <unordered_set>
#include <vector>

#include "andon/graph.hpp"
#include "ir/scalar_op.hpp"

namespace andon::ir {

using NodeId = std::int32_t;
inline constexpr NodeId kNoNode = -1;

/// Nothing broadcasts by itself: every change of shape is a view.
enum class NodeKind : std::uint8_t {
  input,      ///< `name`.
  weight,     ///< `name`.
  constant,   ///< `data`, row-major.
  size,       ///< `sizes[0]` as a tensor of rank 0.
  iota,       ///< Rank 1: 0, 1, 2, ...
  reshape,    ///< The same elements in row-major order.
  permute,    ///< Axis i is the operand's axis `axes[i]`.
  broadcast,  ///< The same rank; axes of constant size 1 are repeated.
  slice,      ///< The same rank; index i on axis d reads `sizes[d] + i * steps[d]`.
  map,        ///< `op` on operands of this node's shape.
  gather,     ///< (x, indices): the shape of `indices`, which is x's on all but `axes[0]`.
  concat,     ///< Along `axes[0]`.
  reduce,     ///< `reduction` over the sorted `axes`, which stay, with size 1.
  scan,       ///< The inclusive running sum along `axes[0]`.
  contract,   ///< [batch..., m, k] by [batch..., k, n], of one float type; any float result.
  guard,      ///< Its first operand's value; see Guard.
};

constexpr bool is_view(NodeKind kind) {
  return kind >= NodeKind::reshape && kind <= NodeKind::slice;
}
constexpr bool is_leaf(NodeKind kind) { return kind <= NodeKind::iota; }

/// Over nothing these give 0, the lowest value (-Inf) and the highest. Max and min propagate NaN.
enum class Reduction : std::uint8_t { sum, max, min };

/// What a guard trips on, as bits.
enum Check : std::uint8_t { kNan = 1, kPositiveInf = 2, kNegativeInf = 4, kNonFinite = 7 };

enum class GuardReason : std::uint8_t {
  user,      ///< `guard(x)`: all of operand 0.
  output,    ///< Operand 0 as it is stored in the output numbered `output`.
  lost_nan,  ///< Operand 0 where operand 1, a comparison or an integer cast, reads it.
  made_inf,  ///< Operand 0 may pass a mask's -Inf on to an output, but may not make one.
  index,     ///< Operand 0 is a gather, whose indices must be in range. Present in every mode.
};

/// The planner detaches guards from their users, so that they never stand in a fusion's way. Every
/// guard node is a root of the graph, as the outputs are.
struct Guard {
  GuardReason reason = GuardReason::user;
  std::uint8_t checks = kNonFinite;
  /// For `made_inf`: bit i is set when the guarded map may inherit -Inf from its operand i.
  std::uint8_t inherits = 0;
  std::int32_t output = -1;
  bool operator==(const Guard&) const = default;
};

struct Node {
  NodeKind kind = NodeKind::input;
  DType dtype = f32;
  Shape shape{};
  std::vector<NodeId> operands{};
  std::int32_t source = 0;  ///< In Graph::sources. The nodes of one user's op share it.

  ScalarOp op = ScalarOp::add;
  Reduction reduction = Reduction::sum;
  bool wraps = true;  ///< Whether a gather's negative indices count from the end.
  Guard guard{};
  std::vector<int> axes{};
  Shape sizes{};
  std::vector<std::int64_t> steps{};
  std::string name{};
  std::shared_ptr<const std::vector<std::byte>> data{};

  int rank() const { return static_cast<int>(shape.size()); }
};

inline bool is_map(const Node& node, ScalarOp op) {
  return node.kind == NodeKind::map && node.op == op;
}

struct Output {
  std::string name;
  NodeId node = kNoNode;
  bool guarded = true;
};

/// A fact about sizes that could not be proved while building, and that each call checks.
struct Requirement {
  Size left;
  Size right;
  bool equal = true;  ///< left == right; otherwise left <= right.
  std::string what;   ///< The start of the error, such as "inner sizes differ".
  std::int32_t source = 0;
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<Source> sources{Source{}};
  std::vector<NodeId> inputs;   ///< In the order of their declaration, used or not.
  std::vector<NodeId> weights;  ///< Likewise.
  std::vector<Output> outputs;
  std::vector<Requirement> requirements;
  TensorMap weight_values;

  /// What only matters while ops are being added.
  struct Building {
    Source preset;                          ///< From Graph::set_source.
    std::int32_t source = 0;                ///< What new nodes and requirements get.
    int depth = 0;                          ///< Of ops that are built from other ops.
    std::unordered_set<std::string> names;  ///< Of inputs and weights.
    std::unordered_set<std::string> output_names;
  } building;

  const Node& operator[](NodeId id) const { return nodes[static_cast<std::size_t>(id)]; }
  NodeId size() const { return static_cast<NodeId>(nodes.size()); }
  const Source& source_of(NodeId id) const {
    return sources[static_cast<std::size_t>((*this)[id].source)];
  }
};

/// "div", "sum", "reshape", "matmul" and so on.
std::string_view primitive_name(const Node& node);
/// "f32[12, seq, 64]".
std::string type_text(DType dtype, const Shape& shape);
/// The shape at these values of its named sizes.
Dims concrete(const Shape& shape, const SizeValues& sizes);
/// "softmax 'probs' (attention.andon:9)", less what the source lacks.
std::string describe(const Source& source);

/// Appends a node whose kind, operands and attributes are set, after checking them and its type and
/// shape. What is wrong is an input error. It gets `building.source`.
NodeId add_node(Graph& graph, Node node);
/// Records that two sizes must be equal, or ordered, unless that is provable. Provably false is an
/// input error.
void require(Graph& graph, const Size& left, const Size& right, bool equal, std::string what);
/// `graph` with `nodes` in place of its own; `renamed` gives each old node's new number.
Graph with_nodes(const Graph& graph, std::vector<Node> nodes, const std::vector<NodeId>& renamed);
/// Checks every node as `add_node` does. What is wrong is an internal error that names `stage`.
void verify(const Graph& graph, std::string_view stage);

/// The `.andon` text.
std::string print(const Graph& graph);

/// The way between the public handles and the graph behind them.
struct GraphAccess {
  static const std::shared_ptr<Graph>& graph(const andon::Graph& handle) { return handle.graph_; }
  static const std::shared_ptr<Graph>& graph(const Value& value) { return value.graph_; }
  static NodeId node(const Value& value) { return value.node_; }
  static Value value(std::shared_ptr<Graph> graph, NodeId node);
  static andon::Graph handle(std::shared_ptr<Graph> graph);
};

}  // namespace andon::ir
