#include "engine/guards/causes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include "codegen/passes/patterns.hpp"
#include "ir/types/dtype.hpp"
#include "support/strings.hpp"

namespace andon::engine::guards {
namespace {

using ir::NodeKind;
using ir::ScalarOp;

constexpr double kLargestF32 = std::numeric_limits<float>::max();

/// The operator that messages write between the operands, or nothing for function notation.
std::string_view infix(ScalarOp op) {
  if (op == ScalarOp::add) return " + ";
  if (op == ScalarOp::sub) return " - ";
  if (op == ScalarOp::mul) return " * ";
  if (op == ScalarOp::div) return " / ";
  return {};
}

std::string joined(const std::vector<double>& values, std::string_view separator) {
  std::string text;
  for (const double value : values) text += cat(text.empty() ? "" : separator, number_text(value));
  return text;
}

bool subtracts_row_max(const ir::Graph& graph, const ir::Node& node) {
  const ir::Node& right = graph[codegen::behind_views(graph, node.operands[1])];
  return node.op == ScalarOp::sub && right.kind == NodeKind::reduce &&
         right.reduction == ir::Reduction::max;
}

/// Recognises the well-known ways in which a map's operands `a` and `b` are outside its domain.
std::string invalid_operand(const ir::Graph& graph, const ir::Node& node, double a, double b) {
  using codegen::is_map_of;
  using enum ScalarOp;
  const std::string_view name = ir::info(node.op).name;
  const bool both_infinite = std::isinf(a) && std::isinf(b);
  if (is_map_of(node, {add, sub}) && both_infinite) {
    return a < 0 && subtracts_row_max(graph, node) ? "a fully masked row: every entry is -Inf"
                                                   : "Inf - Inf";
  }
  if (node.op == mul && (a == 0 || b == 0)) return "0 * Inf";
  if (is_map_of(node, {div, floor_div, mod})) {
    if (b == 0) return a == 0 ? "0/0" : "division by zero";
    if (both_infinite) return "Inf/Inf";
  }
  if (is_map_of(node, {log, sqrt, rsqrt}) && !(a > 0)) {
    return cat(name, a == 0 ? " of zero" : " of a negative number");
  }
  if (node.op == pow) {
    if (a == 0) return "zero to a negative power";
    if (a < 0 && b != std::trunc(b)) return "a negative number to a fractional power";
  }
  if (is_map_of(node, {sin, cos})) return cat(name, " of Inf");
  return {};
}

std::string overflow(const ir::Node& node, const ChainLink& link) {
  // A cast's exact result is already rounded, so its operand gives the magnitude.
  const bool casts = ir::is_map(node, ScalarOp::cast);
  const double magnitude = casts ? link.operands[0] : link.exact;
  return cat(
      node.dtype, " overflow: ", std::isinf(magnitude) ? "the result" : number_text(magnitude),
      " is beyond the largest ", node.dtype, ", ", number_text(ir::traits(node.dtype).max_finite));
}

}  // namespace

std::string number_text(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Inf" : "-Inf";
  if (std::abs(value) <= kLargestF32) return cat(static_cast<float>(value));
  std::array<char, 32> digits{};
  char* const end =
      std::to_chars(digits.begin(), digits.end(), value, std::chars_format::general, 4).ptr;
  return {digits.data(), end};
}

std::string operation_text(const ir::Node& node, const ChainLink& link) {
  switch (node.kind) {
    case NodeKind::contract:
      return cat("a sum of ", link.terms, " products, the largest ", joined(link.operands, " * "));
    case NodeKind::reduce:
    case NodeKind::scan:
      return cat(ir::primitive_name(node), " of ", link.terms, " terms, the largest ",
                 joined(link.operands, ""));
    case NodeKind::scatter:
      if (!node.adds) break;
      return cat("a sum of ", link.terms, " terms, the largest ", joined(link.operands, ""));
    case NodeKind::map:
      if (node.op == ScalarOp::bitcast && is_float(node.dtype)) {
        const auto bits = static_cast<std::uint32_t>(static_cast<std::int64_t>(link.operands[0]));
        return fmt::format("bitcast({:#010x})", bits);
      }
      if (!infix(node.op).empty()) return joined(link.operands, infix(node.op));
      break;
    case NodeKind::input:
    case NodeKind::weight:
    case NodeKind::constant:
    case NodeKind::size:
    case NodeKind::iota:
    case NodeKind::reshape:
    case NodeKind::permute:
    case NodeKind::broadcast:
    case NodeKind::slice:
    case NodeKind::gather:
    case NodeKind::concat:
    case NodeKind::window:
    case NodeKind::update_slice:
    case NodeKind::argsort:
    case NodeKind::guard: break;
  }
  return cat(ir::primitive_name(node), "(", joined(link.operands, ", "), ")");
}

std::string cause_of_turn(const ir::Graph& graph, const ChainLink& link) {
  const ir::Node& node = graph[link.element.node];
  const bool whole_row =
      ir::is_map(node, ScalarOp::sub) && link.operands.back() < 0 && subtracts_row_max(graph, node);
  return whole_row ? "every entry of its row is -Inf" : common_cause(graph, link);
}

std::string common_cause(const ir::Graph& graph, const ChainLink& link) {
  const ir::Node& node = graph[link.element.node];
  const bool is_map = node.kind == NodeKind::map;
  if (std::isfinite(ir::round_to(node.dtype, link.exact))) {
    if (!is_map && link.magnitude > kLargestF32) {
      return cat("f32 overflow in a partial sum; the whole sum is ", number_text(link.exact));
    }
    return cat("the reference gives ", number_text(link.exact),
               " here: the device's rounding, or a fault in its kernel");
  }
  if (ir::is_map(node, ScalarOp::bitcast)) {
    return cat("these bits stand for ", number_text(link.exact));
  }
  if (is_map) {
    std::string cause = invalid_operand(graph, node, link.operands.front(), link.operands.back());
    if (!cause.empty()) return cause;
  } else if (std::isnan(link.exact)) {
    return std::ranges::count(link.operands, 0.0) > 0 ? "0 * Inf" : "Inf - Inf";
  }
  return std::isnan(link.exact) ? "" : overflow(node, link);
}

}  // namespace andon::engine::guards
