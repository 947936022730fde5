// A demand-driven interpreter. It computes single elements of a node, and only the elements that
// those depend on, back to the nearest nodes whose values are in memory. So it can look inside a
// fused kernel without computing the rest of that kernel's work.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "engine/guards/elements/error_bounds.hpp"
#include "engine/guards/elements/sized_graph.hpp"

namespace andon::engine::guards {

struct Arithmetic {
  /// Whether to round every result to f32, as a device does. Otherwise results keep double
  /// precision, as in the reference interpreter.
  bool round_to_f32 = false;
  /// Whether to compute error bounds, to which each op adds a relative error of about `epsilon`.
  bool bounded = false;
  double epsilon = 0;
};

/// How many elements this process has interpreted or loaded. Tests bound a diagnosis's work by it.
std::int64_t interpreted_elements();

class ElementInterpreter {
 public:
  using Values = std::shared_ptr<const std::vector<BoundedValue>>;

  ElementInterpreter(const SizedGraph& sized_graph, Arithmetic arithmetic)
      : sized_graph_(sized_graph), arithmetic_(arithmetic) {}

  const SizedGraph& sized_graph() const { return sized_graph_; }
  /// Makes the interpreter read the node's value from this host tensor. Every input and weight that
  /// is reached must be bound.
  void bind(ir::NodeId id, Tensor value) { bound_.insert_or_assign(id, std::move(value)); }
  void unbind(ir::NodeId id) { bound_.erase(id); }
  bool is_bound(ir::NodeId id) const { return bound_.contains(id); }
  /// The tensor of a node that is bound.
  const Tensor& bound(ir::NodeId id) const { return bound_.at(id); }
  /// Drops the cached results, which are stale once other nodes are bound.
  void clear_cache();

  Values values(const ElementRange& range);
  BoundedValue value(Element element) { return values(ElementRange::of(element))->front(); }
  /// Computes the element from its operands even if the node is bound, and does not limit it to the
  /// range of f32.
  BoundedValue recompute(Element element) { return evaluate(ElementRange::of(element)).front(); }
  /// The elements that `element` is computed from, in order. A map has one range for each operand.
  std::vector<ElementRange> parts(Element element);

 private:
  struct Task;
  struct Hash {
    std::size_t operator()(const ElementRange& range) const;
  };
  using Cache = std::unordered_map<ElementRange, Values, Hash>;

  /// The sum of the first `count` terms of one of a scan's rows.
  struct Prefix {
    std::int64_t count;
    BoundedAccumulator accumulator;
  };

  /// The values of a range that is bound, is a leaf or is cached. Otherwise null.
  Values lookup(const ElementRange& range);
  Values load(const ElementRange& range, const Tensor& tensor) const;
  Values leaf_values(const ElementRange& range) const;
  Values round_and_cache(const ElementRange& range, std::vector<BoundedValue> values);
  void cache(const ElementRange& range, const Values& values);
  std::vector<BoundedValue> evaluate(const ElementRange& range);
  Task start(const ElementRange& range);
  BoundedValue sorted(Element element);
  void resume_scan(Task& task) const;
  void finish_reduction(Task& task);
  /// Hands a task the values of its next part.
  void absorb(Task& task, const Values& part) const;
  void absorb_gather(Task& task, const Values& part) const;
  void absorb_terms(Task& task, const Values& part) const;
  void finish_map(Task& task) const;
  ElementRange gathered(Element element, const BoundedValue& index) const;

  const SizedGraph& sized_graph_;
  Arithmetic arithmetic_;
  std::unordered_map<ir::NodeId, Tensor> bound_;
  // The cache has two generations. When the recent one is full it replaces the older one, which
  // bounds the memory and keeps what was just used.
  Cache recent_;
  Cache older_;
  std::size_t recent_bytes_ = 0;
  // The latest partial sum of each row of a scan, by the node and the row's first position. Without
  // it, evaluating a whole row would take quadratic time.
  std::unordered_map<ElementRange, Prefix, Hash> prefixes_;
};

}  // namespace andon::engine::guards
