#include "runtime/guards/causes.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include "ir/strings.hpp"

namespace andon::runtime::guards {
namespace {

using ir::cat;
using ir::NodeKind;
using ir::ScalarOp;

constexpr double kLargestF32 = std::numeric_limits<float>::max();

double largest(DType dtype) {
  if (dtype == f16) return 65504;
  return dtype == bf16 ? 0x1.FEp127 : kLargestF32;
}

std::string_view infix(ScalarOp op) {
  switch (op) {
    case ScalarOp::add: return " + ";
    case ScalarOp::sub: return " - ";
    case ScalarOp::mul: return " * ";
    case ScalarOp::div: return " / ";
    default: return {};
  }
}

std::string joined(const std::vector<double>& values, std::string_view separator) {
  std::string text;
  for (const double value : values) text += cat(text.empty() ? "" : separator, number_text(value));
  return text;
}

bool subtracts_row_max(const ir::Graph& graph, const ir::Node& node) {
  const ir::Node& right = graph[planner::behind_views(graph, node.operands[1])];
  return node.op == ScalarOp::sub && right.kind == NodeKind::reduce &&
         right.reduction == ir::Reduction::max;
}

std::string invalid_operand(const ir::Graph& graph, const ir::Node& node, double a, double b) {
  switch (node.op) {
    case ScalarOp::add:
    case ScalarOp::sub:
      if (!std::isinf(a) || !std::isinf(b)) return {};
      return a < 0 && subtracts_row_max(graph, node) ? "a fully masked row: every entry is -Inf"
                                                     : "Inf - Inf";
    case ScalarOp::mul: return a == 0 || b == 0 ? "0 * Inf" : "";
    case ScalarOp::div:
    case ScalarOp::floor_div:
    case ScalarOp::mod:
      if (b == 0) return a == 0 ? "0/0" : "division by zero";
      return std::isinf(a) && std::isinf(b) ? "Inf/Inf" : "";
    case ScalarOp::log:
    case ScalarOp::sqrt:
    case ScalarOp::rsqrt:
      return a > 0 ? ""
                   : cat(ir::info(node.op).name, a == 0 ? " of zero" : " of a negative number");
    case ScalarOp::pow:
      if (a == 0) return "zero to a negative power";
      return a < 0 && b != std::trunc(b) ? "a negative number to a fractional power" : "";
    case ScalarOp::sin:
    case ScalarOp::cos: return cat(ir::info(node.op).name, " of Inf");
    default: return {};
  }
}

std::string overflow(const ir::Node& node, const Link& link) {
  // A cast has rounded its result already.
  const bool casts = ir::is_map(node, ScalarOp::cast);
  const double magnitude = casts ? link.operands[0] : link.exact;
  return cat(node.dtype,
             " overflow: ", std::isinf(magnitude) ? "the result" : number_text(magnitude),
             " is beyond the largest ", node.dtype, ", ", number_text(largest(node.dtype)));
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

std::string operation_text(const ir::Node& node, const Link& link) {
  if (node.kind == NodeKind::map && !infix(node.op).empty()) {
    return joined(link.operands, infix(node.op));
  }
  if (node.kind == NodeKind::contract) {
    return cat("a sum of ", link.terms, " products, the largest ", joined(link.operands, " * "));
  }
  if (node.kind == NodeKind::reduce || node.kind == NodeKind::scan) {
    return cat(ir::primitive_name(node), " of ", link.terms, " terms, the largest ",
               joined(link.operands, ""));
  }
  return cat(ir::primitive_name(node), "(", joined(link.operands, ", "), ")");
}

std::string common_cause(const ir::Graph& graph, const Link& link) {
  const ir::Node& node = graph[link.element.node];
  const bool is_map = node.kind == NodeKind::map;
  if (std::isfinite(ir::round_to(node.dtype, link.exact))) {
    if (!is_map && link.magnitude > kLargestF32) {
      return cat("f32 overflow in a partial sum; the whole sum is ", number_text(link.exact));
    }
    return cat("the reference gives ", number_text(link.exact),
               " here: the device's rounding, or a fault in its kernel");
  }
  if (is_map) {
    std::string cause = invalid_operand(graph, node, link.operands.front(), link.operands.back());
    if (!cause.empty()) return cause;
  } else if (std::isnan(link.exact)) {
    return std::ranges::count(link.operands, 0.0) > 0 ? "0 * Inf" : "Inf - Inf";
  }
  return std::isnan(link.exact) ? "" : overflow(node, link);
}

}  // namespace andon::runtime::guards
