#include "ir/graph/check_sizes.hpp"

#include <algorithm>
#include <set>
#include <tuple>

#include "ir/graph/check_node.hpp"
#include "ir/types/size_algebra.hpp"
#include "support/checked.hpp"
#include "support/strings.hpp"

namespace andon::ir {
namespace {

/// The end of a message: ", with seq = 7 and past = 3".
std::string with_values(const Shape& sizes, const SizeValues& values) {
  std::vector<std::string> names;
  for (const Size& size : sizes) {
    for (std::string& name : size.names()) {
      if (std::ranges::count(names, name) == 0) names.push_back(std::move(name));
    }
  }
  std::string text;
  for (const std::string& name : names) {
    text +=
        cat(text.empty() ? ", with " : " and ", name, " = ", Size::named(name).evaluate(values));
  }
  return text;
}

std::int64_t element_count(const Shape& shape, const SizeValues& sizes) {
  std::int64_t count = 1;
  for (const Size& size : shape) count = checked_mul(count, size.evaluate(sizes));
  return count;
}

void check_slice(const Graph& graph, const Node& node, const SizeValues& sizes) {
  const Shape& from = graph[node.operands[0]].shape;
  for (int axis = 0; axis < node.rank(); ++axis) {
    const std::int64_t first = node.sizes[axis].evaluate(sizes);
    const std::int64_t last =
        checked_add(first, checked_mul(node.shape[axis].evaluate(sizes) - 1, node.steps[axis]));
    const std::int64_t length = from[axis].evaluate(sizes);
    if (std::min(first, last) < 0 || std::max(first, last) >= length) {
      refuse(graph, node.source,
             cat("elements ", first, " to ", last, " are not all within axis ", axis, " of ", from,
                 with_values(from, sizes)));
    }
  }
}

/// A window may reach outside its operand, but not so far that a position overflows.
void check_reach(const Graph& graph, const Node& node, const SizeValues& sizes) {
  double reach = std::abs(static_cast<double>(node.sizes[0].evaluate(sizes)));
  for (const int i : {0, 1}) {
    reach += static_cast<double>(node.shape[node.axes[0] + i].evaluate(sizes)) *
             static_cast<double>(node.steps[i]);
  }
  if (reach > 0x1p40) {
    refuse(graph, node.source, cat("its windows reach too far", with_values(node.shape, sizes)),
           ErrorKind::limit);
  }
}

/// Checks that `count` elements from `start` lie within an axis of `whole`.
void check_range(const Graph& graph, const Node& node, const Size& start, const Size& count,
                 const Shape& whole, const SizeValues& sizes) {
  const int axis = node.axes[0];
  const std::int64_t first = start.evaluate(sizes);
  if (first < 0 || checked_add(first, count.evaluate(sizes)) > whole[axis].evaluate(sizes)) {
    refuse(graph, node.source,
           cat(count, " elements from ", start, " are not all within axis ", axis, " of ", whole,
               with_values({start, count, whole[axis]}, sizes)));
  }
}

void check_requirement(const Graph& graph, const Requirement& need, const SizeValues& sizes) {
  const std::int64_t left = need.left.evaluate(sizes);
  const std::int64_t right = need.right.evaluate(sizes);
  if (need.equal ? left != right : left > right) {
    refuse(graph, need.source, need.what + with_values({need.left, need.right}, sizes));
  }
}

/// Maps and guards have the shape of an operand, which is checked before them.
bool has_own_sizes(const Node& node) {
  return node.kind != NodeKind::map && node.kind != NodeKind::guard;
}

/// It reads only what `NodeSizesLess` compares.
void check_node_sizes(const Graph& graph, const Node& node, const SizeValues& sizes) {
  if (std::ranges::any_of(node.shape, [&](const Size& s) { return s.evaluate(sizes) < 0; })) {
    refuse(graph, node.source,
           cat("the shape ", node.shape, " has a negative size", with_values(node.shape, sizes)));
  }
  const std::int64_t count = element_count(node.shape, sizes);
  if (node.kind == NodeKind::slice && count > 0) check_slice(graph, node, sizes);
  if (node.kind == NodeKind::window) check_reach(graph, node, sizes);
  if (node.kind == NodeKind::update_slice) {
    check_range(graph, node, node.sizes[0], graph[node.operands[1]].shape[node.axes[0]], node.shape,
                sizes);
  } else if (node.kind == NodeKind::argsort) {
    check_range(graph, node, 0, node.shape[node.axes[0]], graph[node.operands[0]].shape, sizes);
  }
  if (node.kind != NodeKind::reshape) return;
  if (const Shape& from = graph[node.operands[0]].shape; element_count(from, sizes) != count) {
    refuse(graph, node.source,
           cat(from, " and ", node.shape, " differ in their number of elements",
               with_values(from, sizes)));
  }
}

std::strong_ordering order_of(const Shape& a, const Shape& b) {
  return std::lexicographical_compare_three_way(
      a.begin(), a.end(), b.begin(), b.end(),
      [](const Size& x, const Size& y) { return compare(x, y) <=> 0; });
}

/// Orders nodes so that those whose checks are the same are equivalent.
struct NodeSizesLess {
  bool operator()(const Node* a, const Node* b) const {
    auto order =
        std::tuple(a->kind, a->operands.size()) <=> std::tuple(b->kind, b->operands.size());
    if (order == 0) order = std::tie(a->axes, a->steps) <=> std::tie(b->axes, b->steps);
    if (order == 0) order = order_of(a->shape, b->shape);
    if (order == 0) order = order_of(a->sizes, b->sizes);
    for (std::size_t i = 0; order == 0 && i < a->operands.size(); ++i) {
      order = order_of(graph[a->operands[i]].shape, graph[b->operands[i]].shape);
    }
    return order < 0;
  }
  const Graph& graph;
};

struct RequirementLess {
  bool operator()(const Requirement* a, const Requirement* b) const {
    return std::tuple(compare(a->left, b->left), compare(a->right, b->right), a->equal) <
           std::tuple(0, 0, b->equal);
  }
};

}  // namespace

void check_sizes(const Graph& graph, const SizeValues& sizes) {
  for (const Requirement& need : graph.requirements) check_requirement(graph, need, sizes);
  for (const Node& node : graph.nodes) {
    if (has_own_sizes(node)) check_node_sizes(graph, node, sizes);
  }
}

DistinctSizeChecks::DistinctSizeChecks(const Graph& graph) : graph_(graph) {
  std::set<const Requirement*, RequirementLess> requirements;
  for (const Requirement& need : graph.requirements) {
    if (requirements.insert(&need).second) requirements_.push_back(&need);
  }
  std::set<const Node*, NodeSizesLess> nodes(NodeSizesLess{graph});
  for (const Node& node : graph.nodes) {
    if (has_own_sizes(node) && nodes.insert(&node).second) nodes_.push_back(&node);
  }
}

void DistinctSizeChecks::check(const SizeValues& sizes) const {
  for (const Requirement* need : requirements_) check_requirement(graph_, *need, sizes);
  for (const Node* node : nodes_) check_node_sizes(graph_, *node, sizes);
}

}  // namespace andon::ir
