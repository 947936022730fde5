// The ops by name.
#include <algorithm>
#include <limits>

#include "andon/op_table.hpp"
#include "ir/ops/builder.hpp"

namespace andon {
namespace {

using ir::Op;

/// One use of an op, with its attributes read as the types that it wants.
struct Call {
  Graph& graph;
  const Op& op;
  std::vector<Operand> x;
  const Attributes& attributes;

  template <typename T>
  std::optional<T> find(std::string_view name, std::string_view expected) const {
    const auto found = attributes.find(name);
    if (found == attributes.end()) return std::nullopt;
    const T* value = std::get_if<T>(&found->second);
    if (value == nullptr) op.fail("'", name, "' must be ", expected);
    return *value;
  }
  template <typename T>
  bool holds(std::string_view name) const {
    const auto found = attributes.find(name);
    return found != attributes.end() && std::holds_alternative<T>(found->second);
  }
  template <typename T>
  T needed(std::string_view name, const std::optional<T>& value) const {
    if (!value) op.fail("it needs the attribute '", name, "'");
    return *value;
  }

  std::int64_t constant(std::string_view name, const Size& size) const {
    if (!size.is_constant()) op.fail("'", name, "' must be a constant, and is ", size);
    return size.value();
  }
  int small(std::string_view name, const Size& size) const {
    const std::int64_t value = constant(name, size);
    if (value != static_cast<int>(value)) op.fail("'", name, "' is out of range: ", value);
    return static_cast<int>(value);
  }

  bool flag(std::string_view name, bool otherwise = false) const {
    return find<bool>(name, "true or false").value_or(otherwise);
  }
  std::optional<Size> size(std::string_view name) const { return find<Size>(name, "an integer"); }
  std::optional<double> real(std::string_view name) const {
    if (!holds<Size>(name)) return find<double>(name, "a number");
    return static_cast<double>(constant(name, needed(name, size(name))));
  }
  std::optional<DType> dtype() const { return find<DType>("dtype", "a type, such as f32"); }
  Shape list(std::string_view name) const {
    if (holds<Size>(name)) return {needed(name, size(name))};
    return needed(name, find<Shape>(name, "an integer or a list of them"));
  }
  std::optional<int> axis() const {
    const auto given = size("axis");
    return given ? std::optional(small("axis", *given)) : std::nullopt;
  }
  Axes axes(std::string_view name = "axis") const {
    if (!attributes.contains(name)) return {};
    std::vector<int> axes;
    for (const Size& axis : list(name)) axes.push_back(small(name, axis));
    return axes;
  }
  NegativeIndex negative() const {
    return flag("wrap", true) ? NegativeIndex::wrap : NegativeIndex::error;
  }
  GemmOptions gemm() const {
    return {real("alpha").value_or(1), real("beta").value_or(1), dtype()};
  }
  double eps() const { return real("eps").value_or(1e-5); }
};

struct Entry {
  OpInfo info;
  Value (*build)(const Call&);
};

template <Value (*F)(const Operand&)>
Entry unary(std::string_view name) {
  return {{name, 1, 1, {}}, [](const Call& c) { return F(c.x[0]); }};
}

template <Value (*F)(const Operand&, const Axes&, bool)>
Entry reduction(std::string_view name) {
  return {{name, 1, 1, {"axis", "keepdims"}},
          [](const Call& c) { return F(c.x[0], c.axes(), c.flag("keepdims")); }};
}

Value build_attention(const Call& c) {
  const AttentionOptions options{c.real("scale"), c.flag("causal"), c.size("offset").value_or(0)};
  return c.x.size() == 3 ? attention(c.x[0], c.x[1], c.x[2], options)
                         : attention(c.x[0], c.x[1], c.x[2], c.op.tensor(c.x[3]), options);
}

Value build_slice(const Call& c) {
  return slice(c.x[0], c.axis().value_or(0), c.size("start"), c.size("stop"),
               c.constant("step", c.size("step").value_or(1)));
}

Value build_narrow(const Call& c) {
  return narrow(c.x[0], c.axis().value_or(0), c.size("start").value_or(0),
                c.needed("size", c.size("size")), c.constant("step", c.size("step").value_or(1)));
}

/// Every op but the scalar ones, which have a table of their own.
const std::vector<Entry>& entries() {
  using C = const Call&;
  static const std::vector<Entry> table{
      {{"cast", 1, 1, {"dtype"}}, [](C c) { return cast(c.x[0], c.needed("dtype", c.dtype())); }},
      reduction<sum>("sum"),
      reduction<max>("max"),
      reduction<min>("min"),
      reduction<mean>("mean"),
      reduction<any>("any"),
      reduction<all>("all"),
      {{"argmax", 1, 1, {"axis", "keepdims"}},
       [](C c) { return argmax(c.x[0], c.axis(), c.flag("keepdims")); }},
      {{"cumsum", 1, 1, {"axis"}}, [](C c) { return cumsum(c.x[0], c.axis()); }},
      {{"matmul", 2, 2, {"alpha", "dtype"}}, [](C c) { return matmul(c.x[0], c.x[1], c.gemm()); }},
      {{"gemm", 3, 3, {"alpha", "beta", "dtype"}},
       [](C c) { return gemm(c.x[0], c.x[1], c.x[2], c.gemm()); }},
      {{"transpose", 1, 1, {"axes"}},
       [](C c) { return transpose(c.x[0], c.axes("axes").list.value_or(std::vector<int>())); }},
      {{"reshape", 1, 1, {"shape"}}, [](C c) { return reshape(c.x[0], c.list("shape")); }},
      {{"broadcast_to", 1, 1, {"shape"}},
       [](C c) { return broadcast_to(c.x[0], c.list("shape")); }},
      {{"slice", 1, 1, {"axis", "start", "stop", "step"}}, build_slice},
      {{"narrow", 1, 1, {"axis", "start", "size", "step"}}, build_narrow},
      {{"concat", 1, -1, {"axis"}}, [](C c) { return concat(c.x, c.axis().value_or(0)); }},
      {{"take", 2, 2, {"axis", "wrap"}},
       [](C c) { return take(c.x[0], c.x[1], c.axis(), c.negative()); }},
      {{"take_along_axis", 2, 2, {"axis", "wrap"}},
       [](C c) { return take_along_axis(c.x[0], c.x[1], c.axis().value_or(-1), c.negative()); }},
      {{"arange", 0, 0, {"size", "dtype"}},
       [](C c) {
         return c.graph.arange(c.needed("size", c.size("size")), c.dtype().value_or(i64));
       }},
      {{"exp_sub", 2, 2, {}}, [](C c) { return exp_sub(c.x[0], c.x[1]); }},
      {{"normalize", 2, 2, {}}, [](C c) { return normalize(c.x[0], c.x[1]); }},
      {{"softmax", 1, 1, {"axis"}}, [](C c) { return softmax(c.x[0], c.axis().value_or(-1)); }},
      {{"log_softmax", 1, 1, {"axis"}},
       [](C c) { return log_softmax(c.x[0], c.axis().value_or(-1)); }},
      {{"layer_norm", 3, 3, {"eps"}},
       [](C c) { return layer_norm(c.x[0], c.x[1], c.x[2], c.eps()); }},
      {{"rms_norm", 2, 2, {"eps"}}, [](C c) { return rms_norm(c.x[0], c.x[1], c.eps()); }},
      {{"gelu", 1, 1, {"approximate"}}, [](C c) { return gelu(c.x[0], c.flag("approximate")); }},
      unary<sigmoid>("sigmoid"),
      unary<silu>("silu"),
      unary<relu>("relu"),
      {{"attention", 3, 4, {"scale", "causal", "offset"}}, build_attention},
      unary<guard>("guard"),
  };
  return table;
}

const OpInfo& find_op(const Op& op, std::string_view name) {
  const auto table = op_table();
  const auto found = std::ranges::find(table, name, &OpInfo::name);
  if (found != table.end()) return *found;
  std::vector<std::string_view> names;
  for (const OpInfo& info : table) names.push_back(info.name);
  op.fail("unknown op", ir::suggestion(name, names));
}

void check_use(const Op& op, const OpInfo& info, int count, const Attributes& attributes) {
  if (count < info.min_operands || (info.max_operands >= 0 && count > info.max_operands)) {
    std::string wanted = ir::cat(info.min_operands);
    if (info.max_operands != info.min_operands) {
      wanted += info.max_operands < 0 ? " or more" : ir::cat(" or ", info.max_operands);
    }
    op.fail("it takes ", wanted, wanted == "1" ? " operand" : " operands", ", and has ", count,
            count > info.min_operands && !info.attributes.empty() ? "; attributes go by name" : "");
  }
  for (const auto& [name, value] : attributes) {
    if (std::ranges::find(info.attributes, name) == info.attributes.end()) {
      op.fail("unknown attribute '", name, "'", ir::suggestion(name, info.attributes));
    }
  }
}

}  // namespace

std::span<const OpInfo> op_table() {
  static const std::vector<OpInfo> table = [] {
    std::vector<OpInfo> all;
    for (const ir::ScalarOpInfo& op : ir::graph_scalar_ops()) {
      if (op.op != ir::ScalarOp::cast) all.push_back({op.name, op.arity, op.arity, {}});
    }
    for (const Entry& entry : entries()) all.push_back(entry.info);
    return all;
  }();
  return table;
}

Value apply(Graph& graph, std::string_view name, std::span<const Operand> operands,
            const Attributes& attributes) {
  const auto& owner = ir::GraphAccess::graph(graph);
  const Op op(name, owner, operands.empty() ? std::source_location() : operands[0].where);
  check_use(op, find_op(op, name), static_cast<int>(operands.size()), attributes);
  Call call{graph, op, {operands.begin(), operands.end()}, attributes};

  bool has_tensor = false;
  for (const Operand& operand : operands) {
    const auto* value = std::get_if<Value>(&operand.what);
    if (value == nullptr) continue;
    if (ir::GraphAccess::graph(*value) != owner) op.fail("an operand is not a value of this graph");
    has_tensor = true;
  }
  if (!has_tensor && !operands.empty()) {
    // An integer or a size that is being cast must not pass through f32 on the way.
    const bool exact = name == "cast" && std::holds_alternative<Size>(operands[0].what);
    call.x.back() = op.tensor(operands.back(), exact ? i64 : f32);
  }

  const auto entry =
      std::ranges::find_if(entries(), [&](const Entry& e) { return e.info.name == name; });
  if (entry != entries().end()) return entry->build(call);
  return ir::elementwise(
      std::ranges::find(ir::graph_scalar_ops(), name, &ir::ScalarOpInfo::name)->op, call.x);
}

}  // namespace andon
