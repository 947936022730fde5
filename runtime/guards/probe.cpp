#include "runtime/guards/probe.hpp"

#include <array>
#include <limits>
#include <optional>
#include <utility>

#include "ir/strings.hpp"

namespace andon::runtime::guards {
namespace {

using ir::NodeKind;

constexpr std::size_t kGenerationBytes = std::size_t{32} << 20;
constexpr std::size_t kEntryBytes = 160;
/// A shorter sum is not worth the memory that it would take to keep.
constexpr std::int64_t kShortestPrefix = 64;
/// Matrix units add their products with fewer guard bits than an f32 adder has.
constexpr double kMatrixUnitSlack = 8;

bool is_repeat(const Line& line) { return line.step == 0 && line.count > 1; }

bool folds(const ir::Node& node) {
  return node.kind == NodeKind::reduce || node.kind == NodeKind::scan ||
         node.kind == NodeKind::contract;
}

}  // namespace

/// A line that waits for its parts. Each part is used as it arrives, so a long row is never whole
/// in memory, and the tasks make a stack of their own, so a deep graph needs no recursion.
struct Probe::Task {
  Line line;
  std::vector<Line> parts{};
  std::size_t next = 0;
  std::vector<Values> waiting{};
  std::optional<Fold> fold{};
  std::vector<Estimate> results{};
};

std::size_t Probe::Hash::operator()(const Line& line) const {
  auto hash = static_cast<std::size_t>(line.node);
  for (const std::int64_t part : {line.start, line.step, line.count}) {
    hash = hash * 1'000'003 + static_cast<std::size_t>(part);
  }
  return hash;
}

void Probe::forget() {
  recent_.clear();
  older_.clear();
  prefixes_.clear();
  recent_bytes_ = 0;
}

Probe::Values Probe::values(const Line& line) {
  if (Values found = known(line)) return found;
  return remember(line, evaluate(line));
}

std::vector<Line> Probe::parts(Element element) {
  const ir::Node& node = geometry_.graph()[element.node];
  if (folds(node)) return geometry_.terms(element);
  if (node.kind != NodeKind::gather) return start(Line::of(element)).parts;
  return {gathered(element, value({node.operands[1], element.position}))};
}

Probe::Values Probe::known(const Line& line) {
  if (line.count == 0) return std::make_shared<std::vector<Estimate>>();
  if (const auto found = held_.find(line.node); found != held_.end()) {
    return load(line, found->second);
  }
  if (ir::is_leaf(geometry_.graph()[line.node].kind)) return generate(line);
  if (const auto found = recent_.find(line); found != recent_.end()) return found->second;
  const auto found = older_.find(line);
  if (found == older_.end()) return nullptr;
  Values values = found->second;
  keep(line, values);
  return values;
}

Probe::Values Probe::load(const Line& line, const Tensor& tensor) const {
  auto values = std::make_shared<std::vector<Estimate>>();
  values->reserve(line.count);
  const auto* data = static_cast<const std::byte*>(tensor.data());
  const DType dtype = tensor.dtype();
  for (const Line& run : geometry_.offsets(line, {tensor.strides()})) {
    for (std::int64_t i = 0; i < run.count; ++i) {
      values->push_back({ir::load_number(data + run[i].position * size_of(dtype), dtype)});
    }
  }
  return values;
}

Probe::Values Probe::generate(const Line& line) const {
  const ir::Node& node = geometry_.graph()[line.node];
  if (node.kind == NodeKind::constant) {
    return load(line, Tensor::wrap(node.data->data(), node.dtype, geometry_.shape(line.node)));
  }
  ir::ensure(node.kind == NodeKind::iota || node.kind == NodeKind::size, "no value for '",
             node.name, "'");
  auto values = std::make_shared<std::vector<Estimate>>(line.count);
  for (std::int64_t i = 0; i < line.count; ++i) {
    const std::int64_t count =
        node.kind == NodeKind::iota ? line[i].position : node.sizes[0].evaluate(geometry_.sizes());
    const ir::Number number = reference::counted(count, node.dtype);
    (*values)[i] = {number, node.dtype == f32 ? 0 : rounding_error(node.dtype, number.real)};
  }
  return values;
}

Probe::Values Probe::remember(const Line& line, std::vector<Estimate> values) {
  for (Estimate& value : values) {
    double& real = value.number.real;
    real = arithmetic_.single ? static_cast<float>(real) : reference::in_f32_range(real);
  }
  Values shared = std::make_shared<const std::vector<Estimate>>(std::move(values));
  keep(line, shared);
  return shared;
}

void Probe::keep(const Line& line, const Values& values) {
  if (recent_bytes_ > kGenerationBytes) {
    older_ = std::exchange(recent_, {});
    recent_bytes_ = 0;
  }
  recent_bytes_ += kEntryBytes + values->size() * sizeof(Estimate);
  recent_.emplace(line, values);
}

std::vector<Estimate> Probe::evaluate(const Line& line) {
  std::vector<Task> stack;
  stack.push_back(start(line));
  while (true) {
    Task& task = stack.back();
    if (task.next < task.parts.size()) {
      const Line part = task.parts[task.next];
      if (const Values found = known(part)) {
        absorb(task, found);
      } else {
        stack.push_back(start(part));
      }
      continue;
    }
    if (task.fold) {
      finish_fold(task);
      if (std::ssize(task.results) < task.line.count) {
        Task following = start(Line::of(task.line[std::ssize(task.results)]));
        task.parts = std::move(following.parts);
        task.fold = following.fold;
        task.next = 0;
        continue;
      }
    }
    if (stack.size() == 1) return std::move(task.results);
    const Values done = remember(task.line, std::move(task.results));
    stack.pop_back();
    absorb(stack.back(), done);
  }
}

Probe::Task Probe::start(const Line& line) const {
  const ir::Graph& graph = geometry_.graph();
  const ir::Node& node = graph[line.node];
  Task task{line};
  const auto same_line = [&](ir::NodeId id) { return Line{id, line.start, line.step, line.count}; };
  if (is_repeat(line)) {
    task.parts = {Line::of(line[0])};
  } else if (node.kind == NodeKind::map) {
    for (const ir::NodeId operand : node.operands) task.parts.push_back(same_line(operand));
  } else if (node.kind == NodeKind::gather) {
    task.parts = {same_line(node.operands[1])};
  } else if (folds(node)) {
    const bool narrow = node.kind == NodeKind::contract && graph[node.operands[0]].dtype != f32;
    task.fold.emplace(node.kind == NodeKind::reduce ? node.reduction : ir::Reduction::sum,
                      node.dtype, arithmetic_.epsilon * (narrow ? kMatrixUnitSlack : 1));
    if (node.kind == NodeKind::scan) {
      resume_scan(task);
    } else {
      task.parts = geometry_.terms(line[0]);
    }
  } else {
    task.parts = geometry_.moved(line);
  }
  return task;
}

void Probe::resume_scan(Task& task) const {
  Line terms = geometry_.prefix(task.line[0]);
  const auto found = prefixes_.find({task.line.node, terms.start});
  if (found != prefixes_.end() && found->second.count <= terms.count) {
    task.fold = found->second.fold;
    terms.start = terms[found->second.count].position;
    terms.count -= found->second.count;
  }
  append_cut(task.parts, terms);
}

void Probe::finish_fold(Task& task) {
  const Fold& fold = task.fold.value();
  const Element element = task.line[std::ssize(task.results)];
  if (geometry_.graph()[element.node].kind == NodeKind::scan) {
    if (const Line terms = geometry_.prefix(element); terms.count >= kShortestPrefix) {
      prefixes_.insert_or_assign({element.node, terms.start}, Prefix{terms.count, fold});
    }
  }
  task.results.push_back(fold.result());
  task.fold.reset();
}

void Probe::absorb(Task& task, const Values& part) const {
  const ir::Node& node = geometry_.graph()[task.line.node];
  ++task.next;
  if (is_repeat(task.line)) {
    task.results.assign(task.line.count, part->front());
  } else if (task.fold) {
    absorb_terms(task, part);
  } else if (node.kind == NodeKind::map) {
    task.waiting.push_back(part);
    if (task.next == task.parts.size()) finish_map(task);
  } else if (node.kind == NodeKind::gather && task.next == 1) {
    for (std::int64_t i = 0; i < task.line.count; ++i) {
      task.parts.push_back(gathered(task.line[i], (*part)[i]));
    }
  } else if (part->empty()) {
    task.results.push_back({.error = std::numeric_limits<double>::infinity()});
  } else {
    task.results.insert(task.results.end(), part->begin(), part->end());
  }
}

void Probe::absorb_terms(Task& task, const Values& part) const {
  const ir::Graph& graph = geometry_.graph();
  const ir::Node& node = graph[task.line.node];
  Fold& fold = task.fold.value();
  if (node.kind != NodeKind::contract) {
    for (const Estimate& term : *part) fold.add(term);
  } else if (task.waiting.empty()) {
    task.waiting.push_back(part);
  } else {
    const std::vector<Estimate>& row = *task.waiting.front();
    const DType dtype = graph[node.operands[0]].dtype;
    for (std::size_t i = 0; i < row.size(); ++i) fold.add(product(row[i], (*part)[i], dtype));
    task.waiting.clear();
  }
}

void Probe::finish_map(Task& task) const {
  const ir::Node& node = geometry_.graph()[task.line.node];
  const reference::Mapper mapper(geometry_.graph(), node);
  const std::size_t arity = task.waiting.size();
  std::array<Estimate, 3> operands{};
  std::array<ir::Number, 3> numbers{};
  task.results.resize(task.line.count);
  for (std::size_t i = 0; i < task.results.size(); ++i) {
    for (std::size_t j = 0; j < arity; ++j) {
      operands[j] = (*task.waiting[j])[i];
      numbers[j] = operands[j].number;
    }
    Estimate& result = task.results[i];
    result.number = mapper(std::span(numbers).first(arity));
    if (!arithmetic_.bounded) continue;
    result.error = map_error(node, mapper, std::span(operands).first(arity), result.number,
                             arithmetic_.epsilon);
  }
}

/// An empty line when the index is out of range, or in doubt.
Line Probe::gathered(Element element, const Estimate& index) const {
  const ir::Node& node = geometry_.graph()[element.node];
  const std::optional<std::int64_t> along = reference::selected(
      node, index.number.integer, geometry_.shape(node.operands[0])[node.axes[0]]);
  if (!along || (arithmetic_.bounded && index.error > 0)) return {node.operands[0], 0, 0, 0};
  return Line::of(geometry_.gathered(element, *along));
}

}  // namespace andon::runtime::guards
