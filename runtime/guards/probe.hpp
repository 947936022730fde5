// Interprets single elements of a graph, and only what they depend on, back to the nearest values
// that are held in memory. So it sees inside a fused kernel without computing the rest of it.
#pragma once

#include <cstddef>
#include <memory>
#include <unordered_map>
#include <vector>

#include "runtime/guards/estimate.hpp"
#include "runtime/guards/geometry.hpp"

namespace andon::runtime::guards {

struct Arithmetic {
  /// Rounds every result to f32, as a device does. Otherwise it computes as the reference does.
  bool single = false;
  /// With `bounded`, each estimate gets its error, of which an op may add `epsilon`, relative.
  bool bounded = false;
  double epsilon = 0;
};

class Probe {
 public:
  using Values = std::shared_ptr<const std::vector<Estimate>>;

  Probe(const Geometry& geometry, Arithmetic arithmetic)
      : geometry_(geometry), arithmetic_(arithmetic) {}

  const Geometry& geometry() const { return geometry_; }
  /// From now on the node's value is read from this host tensor. Inputs and weights need one.
  void hold(ir::NodeId id, Tensor value) { held_.insert_or_assign(id, std::move(value)); }
  void release(ir::NodeId id) { held_.erase(id); }
  bool holds(ir::NodeId id) const { return held_.contains(id); }
  /// Drops what it remembers, which is stale once another set of nodes is held.
  void forget();

  Values values(const Line& line);
  Estimate value(Element element) { return values(Line::of(element))->front(); }
  /// The element as its operands give it, held or not, and even beyond f32's range.
  Estimate recompute(Element element) { return evaluate(Line::of(element)).front(); }
  /// What an element is computed from, in order: for a map, one line for each operand.
  std::vector<Line> parts(Element element);

 private:
  struct Task;
  struct Hash {
    std::size_t operator()(const Line& line) const;
  };
  using Memo = std::unordered_map<Line, Values, Hash>;

  /// The sum of the first `count` terms of one of a scan's rows.
  struct Prefix {
    std::int64_t count;
    Fold fold;
  };

  Values known(const Line& line);
  Values load(const Line& line, const Tensor& tensor) const;
  Values generate(const Line& line) const;
  Values remember(const Line& line, std::vector<Estimate> values);
  void keep(const Line& line, const Values& values);
  std::vector<Estimate> evaluate(const Line& line);
  Task start(const Line& line) const;
  void resume_scan(Task& task) const;
  void finish_fold(Task& task);
  void absorb(Task& task, const Values& part) const;
  void absorb_terms(Task& task, const Values& part) const;
  void finish_map(Task& task) const;
  Line gathered(Element element, const Estimate& index) const;

  const Geometry& geometry_;
  Arithmetic arithmetic_;
  std::unordered_map<ir::NodeId, Tensor> held_;
  // Two generations bound the memory, and never drop what was just used.
  Memo recent_;
  Memo older_;
  std::size_t recent_bytes_ = 0;
  // By the scan and the row's first position. Without it, a walk along a row takes quadratic time.
  std::unordered_map<Line, Prefix, Hash> prefixes_;
};

}  // namespace andon::runtime::guards
