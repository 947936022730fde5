#include "codegen/passes/group_tokens.hpp"

#include <algorithm>
#include <bit>

#include "codegen/passes/patterns.hpp"
#include "ir/ops/builder.hpp"
#include "ir/types/size_algebra.hpp"

namespace andon::codegen {
namespace {

using ir::Node;
using ir::NodeId;
using ir::NodeKind;

/// A token with more rows than this reuses its matrix well enough by itself.
constexpr std::int64_t kMostRowsOfToken = 8;
/// Grouping takes seven small kernels, and copies each token's rows twice. That pays only with
/// matrices of this many elements, and with this many tokens for each and elements read in all.
constexpr double kFewestMatrixElements = 1 << 14;
constexpr double kFewestTokensForMatrix = 4;
constexpr double kFewestElementsRead = 1 << 21;
/// Larger blocks would only add padding.
constexpr std::int64_t kMostTokensInBlock = 128;

/// A product with an operand that is a gather of whole matrices from one stack.
struct GatheredProduct {
  std::size_t side = 0;  ///< Of that operand.
  NodeId gather = ir::kNoNode;
  NodeId stack = ir::kNoNode;  ///< Its shape is [1, ..., 1, matrices, rows, columns].
  std::vector<DType> casts{};  ///< From the gather to the product, the last first.
  bool transposed = false;
};

std::optional<GatheredProduct> find_gathered(const ir::Graph& graph, const Node& product,
                                             std::size_t side) {
  GatheredProduct found{.side = side, .gather = product.operands[side]};
  for (;; found.gather = graph[found.gather].operands[0]) {
    const Node& node = graph[found.gather];
    if (casts_float(graph, node)) {
      found.casts.push_back(node.dtype);
    } else if (transposes_matrices(graph, node)) {
      found.transposed = !found.transposed;
    } else if (!reshapes_batch(graph, node)) {
      break;
    }
  }
  const Node& gather = graph[found.gather];
  if (gather.kind != NodeKind::gather || axes_gathered_whole(graph, gather) < 2) return {};
  found.stack = gather.operands[0];
  if (graph[found.stack].kind == NodeKind::broadcast) found.stack = graph[found.stack].operands[0];
  const Shape& stack = graph[found.stack].shape;
  const bool is_one_stack =
      gather.axes[0] == gather.rank() - 3 &&
      std::equal(stack.end() - 3, stack.end(), graph[gather.operands[0]].shape.end() - 3) &&
      std::all_of(stack.begin(), stack.end() - 3, [](const Size& size) { return size == 1; });
  return is_one_stack ? std::optional(found) : std::nullopt;
}

Size token_count(const Node& product) {
  return ir::product(std::span(product.shape).first(product.shape.size() - 2));
}

/// A named number of tokens is taken to be large.
bool gains_from_grouping(const ir::Graph& graph, const Node& product,
                         const GatheredProduct& found) {
  const Shape& stack = graph[found.stack].shape;
  const Size& rows = product.shape.end()[found.side == 1 ? -2 : -1];
  if (!std::ranges::all_of(stack, &Size::is_constant) || !rows.is_constant() ||
      rows.value() > kMostRowsOfToken || stack.end()[-3] == 0) {
    return false;
  }
  const double elements = ir::estimate(stack.end()[-2] * stack.back());
  const Size tokens = token_count(product);
  return elements >= kFewestMatrixElements &&
         (!tokens.is_constant() ||
          (ir::estimate(tokens) >= kFewestTokensForMatrix * ir::estimate(stack.end()[-3]) &&
           ir::estimate(tokens) * elements >= kFewestElementsRead));
}

/// Which tokens go in which block. A *slot* is the place of one token in a block.
struct Routing {
  Size blocks;
  Size block_size;
  Value matrix_of_block;
  Value token_in_slot;  ///< [blocks, block_size]
  Value slot_of_token;
};

/// `picks` has each token's matrix, within range. The number of blocks is the most that any picks
/// could need. A spare slot repeats a token of its matrix, and a spare block repeats the last one,
/// so the padding computes no value that the graph doesn't.
Routing route_tokens(const ir::Op& op, Graph& graph, const Value& picks, const Size& matrices) {
  const Size tokens = picks.size(0);
  // With half of a matrix's even share in a block, the padding is at most half of the tokens.
  Size size = min(max(floor_div(tokens, matrices * 2), 1), kMostTokensInBlock);
  if (size.is_constant()) size = std::bit_floor(static_cast<std::uint32_t>(size.value()));
  const Size blocks = min(tokens, floor_div(tokens + matrices * (size - 1), size));

  const Value picked = cast(eq(op.reshaped(graph.arange(matrices), {matrices, 1}), picks), i64);
  const Value counts = sum(picked, 1);
  const Value ranks = take_along_axis(cumsum(picked, 1), op.reshaped(picks, {1, tokens}), 0) - 1;
  const Value block_counts = floor_div(counts + (size - 1), size);
  const Value block_ends = cumsum(block_counts, 0);
  const Value first_slots = (block_ends - block_counts) * size;
  const Value slots = take(first_slots, picks, 0) + op.reshaped(ranks, {tokens});
  const Value filled =
      scatter(op.expand(graph.scalar(0, i64), {blocks * size}), slots, graph.arange(tokens), 0);

  const Value block = minimum(op.reshaped(graph.arange(blocks), {blocks, 1}),
                              slice(block_ends, 0, matrices - 1) - 1);
  const Value matrix = sum(cast(block_ends <= block, i64), 1, keepdims);
  const Value last_slot = take(first_slots + counts - 1, matrix, 0);
  return {.blocks = blocks,
          .block_size = size,
          .matrix_of_block = op.reshaped(matrix, {blocks}),
          .token_in_slot = take(filled, minimum(block * size + graph.arange(size), last_slot), 0),
          .slot_of_token = slots};
}

/// Adds the nodes that replace `product` to `target`, whose numbering all the arguments have.
NodeId add_grouped(const std::shared_ptr<ir::Graph>& target, const Node& product,
                   const GatheredProduct& found) {
  const auto value = [&](NodeId id) { return ir::GraphAccess::value(target, id); };
  Graph graph = ir::GraphAccess::handle(target);
  const Node gather = (*target)[found.gather];
  const Size tokens = token_count(product);
  const Shape stack(value(found.stack).shape());
  const Size& matrices = stack.end()[-3];

  // The user's indices are wrapped and checked once, under the name of the op that took them.
  target->building.source = gather.source;
  const ir::Op op("matmul", {value(found.stack)});
  const Value indices = slice(slice(value(gather.operands[1]), -1, 0, 1), -2, 0, 1);
  const Value picks = take(graph.arange(matrices), op.reshaped(indices, {tokens}), 0,
                           gather.wraps ? NegativeIndex::wrap : NegativeIndex::error);
  const Routing routing = route_tokens(op, graph, picks, matrices);
  Value right = take(op.reshaped(value(found.stack), {stack.end() - 3, stack.end()}),
                     routing.matrix_of_block, 0);

  target->building.source = product.source;
  for (auto type = found.casts.rbegin(); type != found.casts.rend(); ++type) {
    right = cast(right, *type);
  }
  // A product with the matrices on the left is computed transposed.
  const bool on_left = found.side == 0;
  if (found.transposed != on_left) right = transpose(right);
  Value left = value(product.operands[1 - found.side]);
  if (on_left) left = transpose(left);
  const Size rows = left.size(-2);
  const Size depth = left.size(-1);
  const Size columns = right.size(-1);
  left = take(op.reshaped(left, {tokens, rows, depth}), routing.token_in_slot, 0);
  left = op.reshaped(left, {routing.blocks, routing.block_size * rows, depth});
  Value result = matmul(left, right, {.dtype = product.dtype});
  result = op.reshaped(result, {routing.blocks * routing.block_size, rows, columns});
  result = take(result, routing.slot_of_token, 0);
  return ir::GraphAccess::node(op.reshaped(on_left ? transpose(result) : result, product.shape));
}

std::optional<GatheredProduct> product_to_group(const ir::Graph& graph, const Node& node) {
  if (node.kind != NodeKind::contract) return {};
  for (const std::size_t side : {1U, 0U}) {
    auto found = find_gathered(graph, node, side);
    if (found && gains_from_grouping(graph, node, *found)) return found;
  }
  return {};
}

}  // namespace

std::optional<ir::Graph> group_tokens(const ir::Graph& graph) {
  const auto gains = [&](const Node& node) { return product_to_group(graph, node).has_value(); };
  if (std::ranges::none_of(graph.nodes, gains)) return {};
  const auto target = std::make_shared<ir::Graph>();
  target->sources = graph.sources;
  target->building.depth = 1;  // As within an op, new nodes take the source that is set.
  std::vector<NodeId> renamed;
  for (Node node : graph.nodes) {
    for (NodeId& operand : node.operands) operand = renamed[operand];
    if (const auto found = product_to_group(*target, node)) {
      renamed.push_back(add_grouped(target, node, *found));
    } else {
      renamed.push_back(target->size());
      target->nodes.push_back(std::move(node));
    }
  }
  return with_nodes(graph, std::move(target->nodes), renamed);
}

}  // namespace andon::codegen
