#include "engine/guards/elements/element_interpreter.hpp"

#include <array>
#include <atomic>
#include <limits>
#include <optional>
#include <utility>

#include "codegen/passes/patterns.hpp"
#include "engine/guards/elements/moved_elements.hpp"
#include "engine/guards/elements/quantized_elements.hpp"
#include "support/strings.hpp"

namespace andon::engine::guards {
namespace {

using ir::NodeKind;

constexpr std::size_t kGenerationBytes = std::size_t{32} << 20;
constexpr std::size_t kEntryBytes = 160;  // The overhead of a cache entry, beside its values.
/// A scan's partial sums of fewer terms are cheaper to recompute than to keep.
constexpr std::int64_t kShortestPrefix = 64;
/// Matrix units accumulate with fewer extra bits than an f32 adder has, so their sums are allowed
/// this many times the error.
constexpr double kMatrixUnitSlack = 8;

bool is_repeat(const ElementRange& range) { return range.step == 0 && range.count > 1; }

std::atomic<std::int64_t>& interpreted_count() {
  static constinit std::atomic<std::int64_t> count{0};
  return count;
}

}  // namespace

std::int64_t interpreted_elements() { return interpreted_count(); }

/// A range that is being computed from its parts. Each part is consumed as it arrives, so a long
/// row is never in memory all at once. Tasks are kept on an explicit stack, so a deep graph needs
/// no recursion.
struct ElementInterpreter::Task {
  ElementRange range;
  std::vector<ElementRange> parts{};
  std::size_t next = 0;           ///< The first of `parts` that has not arrived.
  std::vector<Values> waiting{};  ///< Parts that can only be used together with later ones.
  std::optional<BoundedAccumulator>
      accumulator{};  ///< For the element of a reduction that is under way.
  std::vector<BoundedValue> results{};
};

std::size_t ElementInterpreter::Hash::operator()(const ElementRange& range) const {
  auto hash = static_cast<std::size_t>(range.node);
  for (const std::int64_t part : {range.start, range.step, range.count}) {
    hash = hash * 1'000'003 + static_cast<std::size_t>(part);
  }
  return hash;
}

void ElementInterpreter::clear_cache() {
  recent_.clear();
  older_.clear();
  prefixes_.clear();
  recent_bytes_ = 0;
}

ElementInterpreter::Values ElementInterpreter::values(const ElementRange& range) {
  if (Values found = lookup(range)) return found;
  return round_and_cache(range, evaluate(range));
}

std::vector<ElementRange> ElementInterpreter::parts(Element element) {
  const ir::Node& node = sized_graph_.graph()[element.node];
  if (node.kind == NodeKind::scatter) return scattered_parts(*this, element).parts;
  if (ir::starts_kernel(node.kind)) return sized_graph_.terms(element);
  if (node.kind != NodeKind::gather) return start(ElementRange::of(element)).parts;
  return {gathered(element, value({node.operands[1], element.position}))};
}

ElementInterpreter::Values ElementInterpreter::lookup(const ElementRange& range) {
  if (range.count == 0) return std::make_shared<std::vector<BoundedValue>>();
  if (const auto found = bound_.find(range.node); found != bound_.end()) {
    return load(range, found->second);
  }
  if (ir::is_leaf(sized_graph_.graph()[range.node].kind)) return leaf_values(range);
  if (const auto found = recent_.find(range); found != recent_.end()) return found->second;
  const auto found = older_.find(range);
  if (found == older_.end()) return nullptr;
  Values values = found->second;
  cache(range, values);
  return values;
}

ElementInterpreter::Values ElementInterpreter::load(const ElementRange& range,
                                                    const Tensor& tensor) const {
  auto values = std::make_shared<std::vector<BoundedValue>>();
  interpreted_count() += range.count;
  if (!tensor.quantization().empty()) {
    *values = quantized_values(tensor, sized_graph_.graph()[range.node].dtype, range);
    return values;
  }
  values->reserve(range.count);
  const auto* data = static_cast<const std::byte*>(tensor.data());
  const DType dtype = tensor.dtype();
  for (const ElementRange& run : sized_graph_.offsets(range, {tensor.strides()})) {
    for (std::int64_t i = 0; i < run.count; ++i) {
      values->push_back({ir::load_number(data + run[i].position * size_of(dtype), dtype)});
    }
  }
  return values;
}

ElementInterpreter::Values ElementInterpreter::leaf_values(const ElementRange& range) const {
  const ir::Node& node = sized_graph_.graph()[range.node];
  if (node.kind == NodeKind::constant) {
    return load(range, Tensor::wrap(node.data->data(), node.dtype, sized_graph_.shape(range.node)));
  }
  ensure(node.kind == NodeKind::iota || node.kind == NodeKind::size, "no value for '", node.name,
         "'");
  auto values = std::make_shared<std::vector<BoundedValue>>(range.count);
  for (std::int64_t i = 0; i < range.count; ++i) {
    const std::int64_t count = node.kind == NodeKind::iota
                                   ? range[i].position
                                   : node.sizes[0].evaluate(sized_graph_.sizes());
    const ir::Number number = reference::from_integer(count, node.dtype);
    (*values)[i] = {number, node.dtype == f32 ? 0 : rounding_error(node.dtype, number.real)};
  }
  return values;
}

ElementInterpreter::Values ElementInterpreter::round_and_cache(const ElementRange& range,
                                                               std::vector<BoundedValue> values) {
  interpreted_count() += range.count;
  for (BoundedValue& value : values) {
    double& real = value.number.real;
    real = arithmetic_.round_to_f32 ? static_cast<float>(real) : reference::in_f32_range(real);
  }
  Values shared = std::make_shared<const std::vector<BoundedValue>>(std::move(values));
  cache(range, shared);
  return shared;
}

void ElementInterpreter::cache(const ElementRange& range, const Values& values) {
  if (recent_bytes_ > kGenerationBytes) {
    older_ = std::exchange(recent_, {});
    recent_bytes_ = 0;
  }
  recent_bytes_ += kEntryBytes + values->size() * sizeof(BoundedValue);
  recent_.emplace(range, values);
}

std::vector<BoundedValue> ElementInterpreter::evaluate(const ElementRange& range) {
  std::vector<Task> stack;
  stack.push_back(start(range));
  while (true) {
    Task& task = stack.back();
    if (task.next < task.parts.size()) {
      const ElementRange part = task.parts[task.next];
      if (const Values found = lookup(part)) {
        absorb(task, found);
      } else {
        stack.push_back(start(part));
      }
      continue;
    }
    if (task.accumulator) {
      finish_reduction(task);
      if (std::ssize(task.results) < task.range.count) {
        Task following = start(ElementRange::of(task.range[std::ssize(task.results)]));
        task.parts = std::move(following.parts);
        task.accumulator = following.accumulator;
        task.next = 0;
        continue;
      }
    }
    if (stack.size() == 1) return std::move(task.results);
    const Values done = round_and_cache(task.range, std::move(task.results));
    stack.pop_back();
    absorb(stack.back(), done);
  }
}

ElementInterpreter::Task ElementInterpreter::start(const ElementRange& range) {
  const ir::Graph& graph = sized_graph_.graph();
  const ir::Node& node = graph[range.node];
  Task task{range};
  const auto same_range = [&](ir::NodeId id) {
    return ElementRange{id, range.start, range.step, range.count};
  };
  if (is_repeat(range)) {
    task.parts = {ElementRange::of(range[0])};
    return task;
  }
  switch (node.kind) {
    case NodeKind::map:
      for (const ir::NodeId operand : node.operands) task.parts.push_back(same_range(operand));
      break;
    // The indices come first. Once they are known, `absorb` adds the elements that they select.
    case NodeKind::gather: task.parts = {same_range(node.operands[1])}; break;
    case NodeKind::reduce:
      task.accumulator.emplace(node.reduction, node.dtype, arithmetic_.epsilon);
      task.parts = sized_graph_.terms(range[0]);
      break;
    case NodeKind::scan:
      task.accumulator.emplace(ir::Reduction::sum, node.dtype, arithmetic_.epsilon);
      resume_scan(task);
      break;
    case NodeKind::contract: {
      const double slack = graph[node.operands[0]].dtype != f32 ? kMatrixUnitSlack : 1;
      task.accumulator.emplace(ir::Reduction::sum, node.dtype, arithmetic_.epsilon * slack);
      task.parts = sized_graph_.terms(range[0]);
      break;
    }
    case NodeKind::reshape:
    case NodeKind::permute:
    case NodeKind::broadcast:
    case NodeKind::slice:
    case NodeKind::concat:
    case NodeKind::window:
    case NodeKind::update_slice: task.parts = sized_graph_.copied_from(range); break;
    // These recurse, but not deeply: a kernel has at most one of them, and its operands are bound.
    case NodeKind::scatter:
      for (std::int64_t i = 0; i < range.count; ++i) {
        task.results.push_back(scattered_value(*this, range[i], arithmetic_.epsilon));
      }
      break;
    case NodeKind::argsort:
      for (std::int64_t i = 0; i < range.count; ++i) task.results.push_back(sorted(range[i]));
      break;
    // A leaf is read directly, and no node uses a guard.
    case NodeKind::input:
    case NodeKind::weight:
    case NodeKind::constant:
    case NodeKind::size:
    case NodeKind::iota:
    case NodeKind::guard: ensure(false, ir::primitive_name(node), " is not computed from parts");
  }
  return task;
}

BoundedValue ElementInterpreter::sorted(Element element) {
  // A sorted line is cached whole, under a count of 0, which no other entry has.
  const ElementRange key{element.node, sized_graph_.line(element, element.node).start, 0, 0};
  const auto found = recent_.find(key);
  Values line = found == recent_.end() ? nullptr : found->second;
  if (!line) {
    line = std::make_shared<const std::vector<BoundedValue>>(sorted_line(*this, element));
    cache(key, line);
  }
  return (*line)[sized_graph_.along_axis(element)];
}

void ElementInterpreter::resume_scan(Task& task) const {
  ElementRange terms = sized_graph_.prefix(task.range[0]);
  const auto found = prefixes_.find({task.range.node, terms.start});
  if (found != prefixes_.end() && found->second.count <= terms.count) {
    task.accumulator = found->second.accumulator;
    terms.start = terms[found->second.count].position;
    terms.count -= found->second.count;
  }
  append_in_pieces(task.parts, terms);
}

void ElementInterpreter::finish_reduction(Task& task) {
  const BoundedAccumulator& accumulator = task.accumulator.value();
  const Element element = task.range[std::ssize(task.results)];
  if (sized_graph_.graph()[element.node].kind == NodeKind::scan) {
    if (const ElementRange terms = sized_graph_.prefix(element); terms.count >= kShortestPrefix) {
      prefixes_.insert_or_assign({element.node, terms.start}, Prefix{terms.count, accumulator});
    }
  }
  task.results.push_back(accumulator.result());
  task.accumulator.reset();
}

void ElementInterpreter::absorb(Task& task, const Values& part) const {
  const ir::Node& node = sized_graph_.graph()[task.range.node];
  ++task.next;
  if (is_repeat(task.range)) {
    task.results.assign(task.range.count, part->front());
    return;
  }
  switch (node.kind) {
    case NodeKind::reduce:
    case NodeKind::scan:
    case NodeKind::contract: absorb_terms(task, part); break;
    case NodeKind::map:
      task.waiting.push_back(part);
      if (task.next == task.parts.size()) finish_map(task);
      break;
    case NodeKind::gather: absorb_gather(task, part); break;
    case NodeKind::reshape:
    case NodeKind::permute:
    case NodeKind::broadcast:
    case NodeKind::slice:
    case NodeKind::concat:
    case NodeKind::window:
    case NodeKind::update_slice:
      task.results.insert(task.results.end(), part->begin(), part->end());
      break;
    case NodeKind::input:
    case NodeKind::weight:
    case NodeKind::constant:
    case NodeKind::size:
    case NodeKind::iota:
    case NodeKind::scatter:
    case NodeKind::argsort:
    case NodeKind::guard: break;
  }
}

void ElementInterpreter::absorb_gather(Task& task, const Values& part) const {
  if (task.next == 1) {
    for (std::int64_t i = 0; i < task.range.count; ++i) {
      task.parts.push_back(gathered(task.range[i], (*part)[i]));
    }
  } else if (part->empty()) {
    task.results.push_back({.error = std::numeric_limits<double>::infinity()});
  } else {
    task.results.push_back(part->front());
  }
}

void ElementInterpreter::absorb_terms(Task& task, const Values& part) const {
  const ir::Graph& graph = sized_graph_.graph();
  const ir::Node& node = graph[task.range.node];
  BoundedAccumulator& accumulator = task.accumulator.value();
  if (node.kind != NodeKind::contract) {
    for (const BoundedValue& term : *part) accumulator.add(term);
  } else if (task.waiting.empty()) {
    task.waiting.push_back(part);
  } else {
    std::array<std::span<const BoundedValue>, 2> factors{*task.waiting.front(), *part};
    std::vector<BoundedValue> rounded;
    if (arithmetic_.bounded && node.byte_operand == ir::ByteOperand::rounded) {
      auto& other = factors[codegen::is_quantized(graph, node.operands[1]) ? 0 : 1];
      other = rounded = rounded_to_bytes(other);
    }
    const DType dtype = graph[node.operands[0]].dtype;
    for (std::size_t i = 0; i < part->size(); ++i) {
      accumulator.add(product(factors[0][i], factors[1][i], dtype));
    }
    task.waiting.clear();
  }
}

void ElementInterpreter::finish_map(Task& task) const {
  const ir::Node& node = sized_graph_.graph()[task.range.node];
  const reference::MapEvaluator evaluator(sized_graph_.graph(), node);
  const std::size_t arity = task.waiting.size();
  std::array<BoundedValue, 3> operands{};
  std::array<ir::Number, 3> numbers{};
  task.results.resize(task.range.count);
  for (std::size_t i = 0; i < task.results.size(); ++i) {
    for (std::size_t j = 0; j < arity; ++j) {
      operands[j] = (*task.waiting[j])[i];
      numbers[j] = operands[j].number;
    }
    BoundedValue& result = task.results[i];
    result.number = evaluator(std::span(numbers).first(arity));
    if (!arithmetic_.bounded) continue;
    result.error = map_error(node, evaluator, std::span(operands).first(arity), result.number,
                             arithmetic_.epsilon);
  }
}

/// The element that a gather selects with `index`. The range is empty if the index is out of
/// bounds, or if rounding may have changed it.
ElementRange ElementInterpreter::gathered(Element element, const BoundedValue& index) const {
  const ir::Node& node = sized_graph_.graph()[element.node];
  const std::optional<std::int64_t> along = reference::resolve_index(
      node, index.number.integer, sized_graph_.shape(node.operands[0])[node.axes[0]]);
  if (!along || (arithmetic_.bounded && index.error > 0)) return {node.operands[0], 0, 0, 0};
  return ElementRange::of(sized_graph_.gathered(element, *along));
}

}  // namespace andon::engine::guards
