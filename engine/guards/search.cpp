#include "engine/guards/search.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "codegen/passes/masked_rows.hpp"
#include "engine/guards/tested_elements.hpp"
#include "engine/guards/written_elements.hpp"
#include "runtime/quantized.hpp"

namespace andon::engine::guards {
namespace {

using ir::NodeId;
using ir::NodeKind;

constexpr std::int64_t kScanBlock = 256;

template <typename Test>
std::optional<std::pair<Element, ir::Number>> first_where(ElementInterpreter& interpreter,
                                                          NodeId id, const Test& test) {
  const std::int64_t count = interpreter.sized_graph().count(id);
  for (std::int64_t start = 0; start < count; start += kMaxRangeLength) {
    const ElementRange range{id, start, 1, std::min(kMaxRangeLength, count - start)};
    const ElementInterpreter::Values values = interpreter.values(range);
    for (std::int64_t i = 0; i < range.count; ++i) {
      if (test(range[i], (*values)[i].number)) return std::pair{range[i], (*values)[i].number};
    }
  }
  return std::nullopt;
}

/// A maximum can drop a mask's -Inf, so a path to a mask proves nothing there, and its value must
/// be checked.
bool takes_the_larger(const ir::Node& node) {
  return is_map(node, ir::ScalarOp::maximum) ||
         (node.kind == NodeKind::reduce && node.reduction == ir::Reduction::max);
}

/// Follows a -Inf back to a mask. It goes by the graph's structure and computes as few values as it
/// can: the other operand of an add may be a fused product, and there may be millions of masked
/// elements to check.
class MaskTracer {
 public:
  MaskTracer(ElementInterpreter& interpreter, const codegen::MaskPaths& masks)
      : interpreter_(interpreter), masks_(masks) {}

  /// `depth` counts the log-sum-exps that the search has entered.
  bool is_masked(Element element, int depth) {
    const ir::Graph& graph = interpreter_.sized_graph().graph();
    std::vector<Element> pending{element};
    std::set<std::pair<NodeId, std::int64_t>> visited;
    while (!pending.empty()) {
      const Element at = pending.back();
      pending.pop_back();
      if (!masks_.may_hold_mask(at.node) || !visited.emplace(at.node, at.position).second) continue;
      const ir::Node& node = graph[at.node];
      if (ir::is_leaf(node.kind) || interpreter_.is_bound(at.node) || takes_the_larger(node)) {
        if (failed_check(interpreter_.value(at).number.real) != ir::kNegativeInf) continue;
        if (ir::is_leaf(node.kind)) return true;
      }
      if (const auto parts = masks_.log_sum_exp(at.node)) {
        if (is_row_masked({parts->sum, at.position}, parts->exponent, depth)) return true;
      } else {
        add_sources(at, node, pending);
      }
    }
    return false;
  }

 private:
  /// Bounds the recursion. A -Inf that has come through more log-sum-exps counts as a fault.
  static constexpr int kMaxDepth = 256;

  void add_sources(Element at, const ir::Node& node, std::vector<Element>& pending) {
    if (node.kind != NodeKind::map) {
      for (const ElementRange& range : interpreter_.parts(at)) {
        const bool is_fill = node.kind == NodeKind::window && range.node == node.operands[1];
        if (is_fill && !masks_.inherits(at.node, 1)) continue;
        for (std::int64_t i = 0; i < range.count; ++i) pending.push_back(range[i]);
      }
    } else if (node.op == ir::ScalarOp::where) {
      const bool first = interpreter_.value({node.operands[0], at.position}).number.integer != 0;
      pending.push_back({node.operands[first ? 1 : 2], at.position});
    } else {
      for (std::size_t i = 0; i < node.operands.size(); ++i) {
        if (masks_.inherits(at.node, i)) pending.push_back({node.operands[i], at.position});
      }
    }
  }

  /// Whether every term of an element of sum(exp(exponent)) has a mask's -Inf as its exponent.
  bool is_row_masked(Element sum, NodeId exponent, int depth) {
    const auto [known, is_new] = rows_.try_emplace({sum.node, sum.position}, false);
    if (!is_new || depth == kMaxDepth) return known->second;
    for (const ElementRange& range : interpreter_.parts(sum)) {
      for (std::int64_t i = 0; i < range.count; ++i) {
        if (!is_masked({exponent, range[i].position}, depth + 1)) return false;
      }
    }
    known->second = true;
    return true;
  }

  ElementInterpreter& interpreter_;
  const codegen::MaskPaths& masks_;
  std::map<std::pair<NodeId, std::int64_t>, bool> rows_;
};

/// How many of the first `count` elements at `data` are surely finite. It tests whole blocks, in a
/// loop that vectorises, and so may stop short of the first one that is not.
template <typename Bits>
std::int64_t finite_prefix(const std::byte* data, std::int64_t count, DType dtype) {
  std::array<std::byte, sizeof(Bits)> infinity{};
  ir::store_number(infinity.data(), dtype, {.real = std::numeric_limits<double>::infinity()});
  const auto exponent = std::bit_cast<Bits>(infinity);
  std::int64_t done = 0;
  for (; done + kScanBlock <= count; done += kScanBlock) {
    Bits bad = 0;
    for (std::int64_t i = 0; i < kScanBlock; ++i) {
      Bits bits = 0;
      std::memcpy(&bits, data + (done + i) * sizeof(Bits), sizeof(Bits));
      bad |= static_cast<Bits>((bits & exponent) == exponent);
    }
    if (bad != 0) break;
  }
  return done;
}

/// As `first_non_finite`, a few rows at a time, so that no copy of the whole tensor is made.
std::optional<ElementValue> first_non_finite_quantized(
    NodeId id, const Tensor& tensor, const std::function<bool(const ElementValue&)>& wanted) {
  constexpr std::int64_t kBatchElements = 1 << 22;
  const std::int64_t length = std::max<std::int64_t>(tensor.shape().back(), 1);
  const std::int64_t rows = tensor.size() / length;
  const std::int64_t batch = std::max<std::int64_t>(kBatchElements / length, 1);
  std::optional<ElementValue> found;
  for (std::int64_t row = 0; row < rows && !found; row += batch) {
    const Tensor values = runtime::dequantize_rows(tensor, row, std::min(row + batch, rows));
    first_non_finite(id, values, [&](ElementValue element) {
      element.element.position += row * length;
      if (wanted(element)) found = element;
      return found.has_value();
    });
  }
  return found;
}

std::optional<ElementValue> search_output(Replay& replay, const codegen::MaskPaths& masks,
                                          const ir::Node& guard) {
  const Tensor& output = replay.call().outputs[guard.guard.output];
  const WrittenElements written(replay.call(), guard.guard.output);
  return first_non_finite(guard.operands[0], output, [&](const ElementValue& found) {
    if (written.is_overwritten(found.element.position)) return false;
    return (failed_check(found.value) & guard.guard.checks) != 0 ||
           !is_masked(*replay.interpreter(), masks, found.element);
  });
}

bool fails(const ir::Node& guard, ir::Number number) {
  return (failed_check(ir::round_to(guard.dtype, number.real)) & guard.guard.checks) != 0;
}

std::optional<ElementValue> search_value(const std::shared_ptr<ElementInterpreter>& interpreter,
                                         const ir::Node& guard, const TestedElements& tested) {
  const auto found = first_where(*interpreter, guard.operands[0], [&](Element at, ir::Number x) {
    return fails(guard, x) && !tested.excuses(at);
  });
  if (!found) return std::nullopt;
  return ElementValue{found->first, ir::round_to(guard.dtype, found->second.real), interpreter};
}

/// Searches a large value with a kernel, so that it is neither stored nor interpreted.
std::optional<ElementValue> probe_value(Replay& replay, const ir::Node& guard) {
  const NodeId id = guard.operands[0];
  if (!replay.has_kernels() || replay.sized_graph().count(id) < kLongRow) return std::nullopt;
  const std::shared_ptr<ElementInterpreter> interpreter = replay.interpreter();
  const auto position = replay.probe(*interpreter).first_element(id, guard.guard.checks);
  if (!position) return std::nullopt;
  replay.bind_long_results(*interpreter, id);
  const ir::Number number = interpreter->value({id, *position}).number;
  if (!fails(guard, number)) return std::nullopt;
  return ElementValue{{id, *position}, ir::round_to(guard.dtype, number.real), interpreter};
}

/// The first -Inf of `rows.product` that no mask hides, in a row whose every score is -Inf.
std::optional<ElementValue> search_rows(Replay& replay, const codegen::MaskPaths& masks,
                                        const codegen::MaskedRows& rows) {
  const std::shared_ptr<ElementInterpreter> interpreter = replay.interpreter_storing(rows.row_max);
  const DType dtype = replay.call().prepared[rows.product].dtype;
  std::optional<ElementValue> found;
  const auto is_fault = [&](Element score) {
    if (is_masked(*interpreter, masks, score)) return false;
    Element product{rows.product, score.position};
    if (rows.transposed) {
      const Dims& shape = replay.sized_graph().shape(rows.scores);
      const std::int64_t height = shape.end()[-2];
      const std::int64_t width = shape.back();
      const std::int64_t within = score.position % (height * width);
      product.position += within % width * height + within / width - within;
    }
    const double value = ir::round_to(dtype, interpreter->value(product).number.real);
    if (failed_check(value) == ir::kNegativeInf) found = {product, value, interpreter};
    return found.has_value();
  };
  first_where(*interpreter, rows.row_max, [&](Element row, ir::Number top) {
    if (failed_check(top.real) != ir::kNegativeInf) return false;
    if (rows.row_max == rows.scores) return is_fault(row);
    for (const ElementRange& range : interpreter->parts(row)) {
      for (std::int64_t i = 0; i < range.count; ++i) {
        if (is_fault(range[i])) return true;
      }
    }
    return false;
  });
  return found;
}

std::optional<ElementValue> search_masked_rows(Replay& replay, const codegen::MaskPaths& masks,
                                               NodeId product) {
  for (const codegen::MaskedRows& rows : codegen::find_masked_rows(replay.call().prepared)) {
    if (rows.product != product) continue;
    if (auto found = search_rows(replay, masks, rows)) return found;
  }
  return std::nullopt;
}

void check_indices_in(ElementInterpreter& interpreter, NodeId id) {
  const SizedGraph& sized_graph = interpreter.sized_graph();
  const ir::Node& gather = sized_graph.graph()[id];
  const std::int64_t extent = sized_graph.shape(gather.operands[0])[gather.axes[0]];
  const auto found = first_where(interpreter, gather.operands[1], [&](Element, ir::Number index) {
    return !reference::resolve_index(gather, index.integer, extent);
  });
  if (!found) return;
  reference::raise_index_error(sized_graph.graph(), sized_graph.sizes(), id, found->first.position,
                               found->second.integer);
}

}  // namespace

std::uint8_t failed_check(double value) {
  if (std::isfinite(value)) return 0;
  if (std::isnan(value)) return ir::kNan;
  return value > 0 ? ir::kPositiveInf : ir::kNegativeInf;
}

std::optional<ElementValue> first_non_finite(
    NodeId id, const Tensor& tensor, const std::function<bool(const ElementValue&)>& wanted) {
  if (!tensor.quantization().empty()) return first_non_finite_quantized(id, tensor, wanted);
  const Tensor host = tensor.on_host() ? tensor : tensor.to("cpu");
  const auto* data = static_cast<const std::byte*>(host.data());
  const DType dtype = host.dtype();
  const std::int64_t bytes = size_of(dtype);
  const bool dense = host.is_contiguous();
  const auto skip = bytes == 2 ? finite_prefix<std::uint16_t> : finite_prefix<std::uint32_t>;
  reference::Cursor cursor(host.shape(), {host.strides()});
  for (std::int64_t i = 0, count = host.size(); i < count; ++i) {
    if (dense && i % kScanBlock == 0) i += skip(data + i * bytes, count - i - 1, dtype);
    const double value = ir::load_number(data + (dense ? i : cursor.next()) * bytes, dtype).real;
    if (std::isfinite(value)) continue;
    if (ElementValue found{{id, i}, value}; wanted(found)) return found;
  }
  return std::nullopt;
}

bool is_masked(ElementInterpreter& interpreter, const codegen::MaskPaths& masks, Element element) {
  return MaskTracer(interpreter, masks).is_masked(element, 0);
}

// A plan that stores the guarded value shows it as the device computes it. But that plan may fuse
// differently and so not reproduce the fault. In that case the value is interpreted from the
// buffers of the original plan.
std::optional<ElementValue> search(Replay& replay, const codegen::MaskPaths& masks, NodeId guard) {
  const ir::Node& node = replay.call().prepared[guard];
  if (node.guard.reason == ir::GuardReason::output) return search_output(replay, masks, node);
  if (!is_float(node.dtype)) return std::nullopt;
  if (node.guard.reason == ir::GuardReason::made_inf) {
    return search_masked_rows(replay, masks, node.operands[0]);
  }
  const TestedElements tested(replay, guard);
  std::optional<ElementValue> found = probe_value(replay, node);
  if (found && !tested.excuses(found->element)) return found;
  const std::shared_ptr<ElementInterpreter> interpreter =
      replay.interpreter_storing(node.operands[0]);
  found = search_value(interpreter, node, tested);
  if (found || interpreter == replay.interpreter()) return found;
  return search_value(replay.interpreter(), node, tested);
}

// Integer arithmetic is exact, so interpreting nearly always finds the bad index. Only if it does
// not is a new plan made, to store the indices.
void check_indices(Replay& replay, NodeId guard) {
  const ir::Graph& graph = replay.call().prepared;
  const NodeId gather = graph[guard].operands[0];
  check_indices_in(*replay.interpreter(), gather);
  check_indices_in(*replay.interpreter_storing(graph[gather].operands[1]), gather);
}

}  // namespace andon::engine::guards
