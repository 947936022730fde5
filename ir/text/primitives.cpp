// Users keep these spellings in files, so they stay as they are when the names in the code change.
#include "ir/text/primitives.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <vector>

#include "ir/text/literals.hpp"
#include "ir/types/enum_table.hpp"
#include "support/limits.hpp"

namespace andon::ir::text {
namespace {

/// The attributes that a primitive can have in the text.
enum class Field : std::uint8_t {
  value,
  axis,
  axes,
  starts,
  steps,
  wraps,
  start,
  adds,
  descending,
  reason,
  checks,
  inherits,
  output
};

constexpr std::string_view name_of(Field field) {
  switch (field) {
    case Field::value: return "value";
    case Field::axis: return "axis";
    case Field::axes: return "axes";
    case Field::starts: return "starts";
    case Field::steps: return "steps";
    case Field::wraps: return "wraps";
    case Field::start: return "start";
    case Field::adds: return "adds";
    case Field::descending: return "descending";
    case Field::reason: return "reason";
    case Field::checks: return "checks";
    case Field::inherits: return "inherits";
    case Field::output: return "output";
  }
  return {};
}

struct Spelling {
  std::string_view name;
};

constexpr Spelling reason_spelling(GuardReason reason) {
  switch (reason) {
    case GuardReason::user: return {"user"};
    case GuardReason::output: return {"output"};
    case GuardReason::lost_nan: return {"lost_nan"};
    case GuardReason::made_inf: return {"made_inf"};
    case GuardReason::index: return {"index"};
  }
  return {};
}

GuardReason read_reason(Line& line) {
  constexpr auto kReasons = enum_table<GuardReason, reason_spelling>();
  std::array<std::string_view, kReasons.size()> names;
  std::ranges::transform(kReasons, names.begin(), &Spelling::name);
  return static_cast<GuardReason>(line.choice("a reason", names));
}

// The name of each of Check's bits, from the lowest up.
constexpr std::array<std::string_view, 3> kChecks{"nan", "positive_inf", "negative_inf"};
static_assert(kNan == 1 && kPositiveInf == 2 && kNegativeInf == 4);
constexpr int kInheritBits = 8;

/// Inputs, weights and constants have statements of their own.
bool has_own_statement(NodeKind kind) {
  return kind == NodeKind::input || kind == NodeKind::weight || kind == NodeKind::constant;
}

std::vector<Field> fields_of(NodeKind kind) {
  switch (kind) {
    case NodeKind::size: return {Field::value};
    case NodeKind::permute:
    case NodeKind::reduce: return {Field::axes};
    case NodeKind::slice: return {Field::starts, Field::steps};
    case NodeKind::gather: return {Field::axis, Field::wraps};
    case NodeKind::update_slice: return {Field::axis, Field::start};
    case NodeKind::window: return {Field::axis, Field::start, Field::steps};
    case NodeKind::scatter: return {Field::axis, Field::wraps, Field::adds};
    case NodeKind::argsort: return {Field::axis, Field::descending};
    case NodeKind::concat:
    case NodeKind::scan: return {Field::axis};
    case NodeKind::guard: return {Field::reason, Field::checks, Field::inherits, Field::output};
    case NodeKind::input:
    case NodeKind::weight:
    case NodeKind::constant:
    case NodeKind::iota:
    case NodeKind::reshape:
    case NodeKind::broadcast:
    case NodeKind::map:
    case NodeKind::contract: return {};
  }
  unhandled_enumerator();
}

bool is_optional(Field field) { return field == Field::inherits || field == Field::output; }

template <typename NameOfBit>
std::string bits_text(unsigned bits, const NameOfBit& name_of_bit) {
  std::string text;
  for (std::size_t bit = 0; bits >> bit != 0; ++bit) {
    if ((bits >> bit & 1U) != 0) text += cat(text.empty() ? "" : ", ", name_of_bit(bit));
  }
  return cat('[', text, ']');
}

// Empty for an optional field that is not set.
std::string field_text(const Node& node, Field field) {
  const Guard& guard = node.guard;
  switch (field) {
    case Field::adds: return node.adds ? "true" : "false";
    case Field::descending: return node.descending ? "true" : "false";
    case Field::start:
    case Field::value: return node.sizes.at(0).to_string();
    case Field::axis: return cat(node.axes.at(0));
    case Field::axes: return cat(std::vector<std::int64_t>(node.axes.begin(), node.axes.end()));
    case Field::starts: return cat(node.sizes);
    case Field::steps: return cat(node.steps);
    case Field::wraps: return node.wraps ? "true" : "false";
    case Field::reason: return cat(reason_spelling(guard.reason).name);
    case Field::checks:
      return bits_text(guard.checks, [](std::size_t bit) { return kChecks.at(bit); });
    case Field::inherits:
      if (guard.inherits == 0) return "";
      return bits_text(guard.inherits, [](std::size_t bit) { return bit; });
    case Field::output: break;
  }
  return guard.output < 0 ? "" : cat(guard.output);
}

template <typename ReadBit>
std::uint8_t read_bits(Line& line, const ReadBit& read_bit) {
  unsigned bits = 0;
  line.list("[", "]", [&] { bits |= 1U << read_bit(); });
  return static_cast<std::uint8_t>(bits);
}

void read_field(Line& line, Field field, Node& node) {
  const auto axis = [&] {
    node.axes.push_back(static_cast<int>(read_integer(line, 0, kMaxRank - 1)));
  };
  const auto step = [&] { node.steps.push_back(read_integer(line, -INT64_MAX, INT64_MAX)); };
  Guard& guard = node.guard;
  switch (field) {
    case Field::adds: node.adds = read_bool(line); break;
    case Field::descending: node.descending = read_bool(line); break;
    case Field::start:
    case Field::value: node.sizes = {read_size(line)}; break;
    case Field::axis: axis(); break;
    case Field::axes: line.list("[", "]", axis); break;
    case Field::starts: node.sizes = read_shape(line); break;
    case Field::steps: line.list("[", "]", step); break;
    case Field::wraps: node.wraps = read_bool(line); break;
    case Field::reason: guard.reason = read_reason(line); break;
    case Field::checks:
      guard.checks = read_bits(line, [&] { return line.choice("a check", kChecks); });
      break;
    case Field::inherits:
      guard.inherits = read_bits(line, [&] { return read_integer(line, 0, kInheritBits - 1); });
      break;
    case Field::output: guard.output = static_cast<int>(read_integer(line, 0, INT_MAX)); break;
  }
}

/// The kind and the op or reduction of each primitive that can follow "prim.".
const std::vector<Node>& prototypes() {
  static const std::vector<Node> all = [] {
    std::vector<Node> nodes;
    for (const PrimitiveTraits& primitive : all_primitives()) {
      if (primitive.kind == NodeKind::reduce) {
        for (const Reduction reduction : {Reduction::sum, Reduction::max, Reduction::min}) {
          nodes.push_back({.kind = NodeKind::reduce, .reduction = reduction});
        }
      } else if (primitive.kind != NodeKind::map && !has_own_statement(primitive.kind)) {
        nodes.push_back({.kind = primitive.kind});
      }
    }
    for (const ScalarOpInfo& scalar : graph_scalar_ops()) {
      nodes.push_back({.kind = NodeKind::map, .op = scalar.op});
    }
    return nodes;
  }();
  return all;
}

Node node_named(const Line& line, const Token& word) {
  std::vector<std::string_view> words;
  for (const Node& prototype : prototypes()) {
    words.push_back(primitive_word(prototype));
    if (words.back() == word.text) return prototype;
  }
  line.fail(word, "unknown primitive ", shown(word), suggestion(word.text, words));
}

}  // namespace

std::string_view primitive_word(const Node& node) {
  ensure(!has_own_statement(node.kind), "a node has no spelling as a primitive");
  const bool has_variants = node.kind == NodeKind::map || node.kind == NodeKind::reduce;
  return has_variants ? primitive_name(node) : traits(node.kind).name;
}

void append_primitive(std::string& text, const Node& node,
                      const std::function<std::string(NodeId)>& spelling) {
  text += cat("prim.", primitive_word(node), '(');
  const auto add = [&text](std::string_view argument) {
    if (text.back() != '(') text += ", ";
    text += argument;
  };
  for (const NodeId operand : node.operands) add(spelling(operand));
  for (const Field field : fields_of(node.kind)) {
    const std::string value = field_text(node, field);
    if (!value.empty()) add(cat(name_of(field), '=', value));
  }
  text += ')';
}

Node read_primitive(Line& line, const std::function<NodeId()>& read_operand) {
  line.expect("prim");
  line.expect(".");
  const Token word = line.name("a primitive's name");
  Node node = node_named(line, word);
  std::vector<Field> missing = fields_of(node.kind);
  line.list("(", ")", [&] {
    if (line.second().text != "=") {
      node.operands.push_back(read_operand());
      return;
    }
    if (missing.empty()) line.fail(line.peek(), "unexpected attribute ", shown(line.peek()));
    std::vector<std::string_view> names(missing.size());
    std::ranges::transform(missing, names.begin(), name_of);
    const Field field = missing[line.choice("an attribute", names)];
    std::erase(missing, field);
    line.expect("=");
    read_field(line, field, node);
  });
  for (const Field field : missing) {
    if (!is_optional(field)) line.fail(word, "prim.", word.text, " needs '", name_of(field), '\'');
  }
  return node;
}

}  // namespace andon::ir::text
