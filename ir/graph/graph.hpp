// Graph: the tensor-level representation. Its nodes are primitives, stored in topological order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <unordered_set>
#include <vector>

#include "andon/graph.hpp"
#include "ir/graph/primitive.hpp"
#include "ir/graph/scalar_op.hpp"
#include "ir/types/packed_blocks.hpp"

namespace andon::ir {

using NodeId = std::int32_t;
inline constexpr NodeId kNoNode = -1;

/// The classes of value that trip a guard, as a bit mask.
enum Check : std::uint8_t { kNan = 1, kPositiveInf = 2, kNegativeInf = 4, kNonFinite = 7 };

/// Why a guard exists, which also decides what it checks.
enum class GuardReason : std::uint8_t {
  /// The user wrote `guard(x)`. Checks all of operand 0.
  user,
  /// Checks operand 0 as it is stored in the graph's output number `output`.
  output,
  /// Operand 1 is a comparison, a sort or a cast to an integer, which would turn a NaN into an
  /// ordinary
  /// value. Checks the elements of operand 0 that it reads.
  lost_nan,
  /// Operand 0 is a map that may pass a mask's -Inf on to an output. Checks that it creates no
  /// infinity of its own.
  made_inf,
  /// Operand 0 is a gather or a scatter. Checks that its indices are in range, in every guard mode.
  index,
};

/// A guard node's attributes. Guard placement redirects the node's users to its operand, so that a
/// guard never prevents fusion. Every guard node is then a root of the graph, as the outputs are.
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
  std::int32_t source = 0;  ///< An index into Graph::sources, shared by the nodes of one op.

  // Attributes. NodeKind says which of them each primitive uses.
  ScalarOp op = ScalarOp::add;
  Reduction reduction = Reduction::sum;
  bool wraps = true;  ///< Whether negative indices count from the end.
  bool adds = false;
  bool descending = false;
  Guard guard{};
  std::vector<int> axes{};
  Shape sizes{};
  std::vector<std::int64_t> steps{};
  std::string name{};
  std::shared_ptr<const std::vector<std::byte>> data{};

  // These two follow from the weights and the options of `compile`, so the text format lacks them.
  PackedBlocksPtr packed{};  ///< For a weight that is bound to a quantised tensor: its layout.
  ByteOperand byte_operand = ByteOperand::none;  ///< For a product with one such weight.

  int rank() const { return static_cast<int>(shape.size()); }
};

inline bool is_map(const Node& node, ScalarOp op) {
  return node.kind == NodeKind::map && node.op == op;
}

struct Output {
  std::string name;
  NodeId node = kNoNode;
  bool guarded = true;
  /// For a hidden output, the entry of Graph::writes that it serves. Those follow the user's own.
  int write = -1;
};

/// A call leaves the value of `node` in the input at position `input`.
struct Update {
  int input = 0;
  NodeId node = kNoNode;
  bool guarded = true;
};

/// One part of an update: a slice, scattered elements, or the whole input. See
/// codegen/passes/updates.hpp.
struct Write {
  int input = 0;
  /// The node whose value the input holds after this write, if the write is made in place while the
  /// call runs. kNoNode if it waits until the call has passed.
  NodeId in_place = kNoNode;
  int axis = -1;
  Size start{};       ///< Of a slice.
  bool wraps = true;  ///< As Node::wraps, for a scatter.
  // Positions among the outputs, or -1.
  int indices = -1;  ///< A scatter's indices.
  int values = -1;   ///< What the written elements become.
  int saved = -1;    ///< What they were, for a write in place.

  bool is_whole() const { return axis < 0; }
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
  std::vector<NodeId> weights;  ///< Also in the order of their declaration.
  std::vector<Output> outputs;
  std::vector<Requirement> requirements;
  TensorMap weight_values;
  std::vector<Update> updates;
  /// How the updates are carried out. A plan of a graph that has none changes no input.
  std::vector<Write> writes;

  /// State that is needed only while ops are being added.
  struct Building {
    Source preset;                          ///< From Graph::set_source.
    std::int32_t source = 0;                ///< The source of new nodes and requirements.
    int depth = 0;                          ///< How deeply ops are nested at this moment.
    std::unordered_set<std::string> names;  ///< The names of the inputs and weights.
    std::unordered_set<std::string> output_names;
  } building;

  const Node& operator[](NodeId id) const { return nodes[static_cast<std::size_t>(id)]; }
  NodeId size() const { return static_cast<NodeId>(nodes.size()); }
  const Source& source_of(NodeId id) const {
    return sources[static_cast<std::size_t>((*this)[id].source)];
  }
};

/// The name of what a node computes, for messages: "div", "sum", "reshape", "matmul".
std::string_view primitive_name(const Node& node);
/// A tensor type as text: "f32[12, seq, 64]".
std::string type_text(DType dtype, const Shape& shape);
/// The shape at these values of its named sizes.
Dims concrete(const Shape& shape, const SizeValues& sizes);
/// A source as text: "softmax 'probs' (attention.andon:9)". Missing parts are left out.
std::string describe(const Source& source);

/// Checks a complete node against its primitive's type and shape rule, gives it `building.source`,
/// and appends it. An invalid node is an input error.
NodeId add_node(Graph& graph, Node node);
/// Records that two sizes must be equal, or ordered, unless that is provable. It is an input
/// error if the requirement is provably false.
void require(Graph& graph, const Size& left, const Size& right, bool equal, std::string what);
/// `graph` with `nodes` in place of its own; `renamed` gives each old node's new number.
Graph with_nodes(const Graph& graph, std::vector<Node> nodes, const std::vector<NodeId>& renamed);
/// Checks every node as `add_node` does. An invalid one is an internal error that names `stage`.
void verify(const Graph& graph, std::string_view stage);

/// Checks the graph's requirements, shapes and slices at these sizes. A failure is an input error.
void check_sizes(const Graph& graph, const SizeValues& sizes);

/// The graph in the `.andon` text format.
std::string print(const Graph& graph);

/// Converts between the public handles, andon::Graph and Value, and the graph behind them.
struct GraphAccess {
  static const std::shared_ptr<Graph>& graph(const andon::Graph& handle) { return handle.graph_; }
  static const std::shared_ptr<Graph>& graph(const Value& value) { return value.graph_; }
  static NodeId node(const Value& value) { return value.node_; }
  static Value value(std::shared_ptr<Graph> graph, NodeId node);
  static andon::Graph handle(std::shared_ptr<Graph> graph);
};

}  // namespace andon::ir
