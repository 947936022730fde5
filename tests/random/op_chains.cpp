#include "tests/random/op_chains.hpp"

#include <array>
#include <utility>

#include "ir/ops/builder.hpp"
#include "support/strings.hpp"
#include "tests/random/extremes.hpp"

namespace andon::test {
namespace {

// Each operand is one of kChainSlices slices of the data, of kChainRows by kChainColumns.
constexpr std::int64_t kChainSlices = 192;
constexpr std::int64_t kChainRows = 6;
constexpr std::int64_t kChainColumns = 32;

/// The ops that take `dtype`, the logical ops, which can follow a comparison, and casts.
std::vector<ChainOp> ops_on(DType dtype) {
  std::vector<ChainOp> ops;
  for (const ir::ScalarOpInfo& about : ir::graph_scalar_ops()) {
    if (about.op == ir::ScalarOp::cast) continue;
    if (accepts(about.domain, dtype) || about.domain == ir::Domain::booleans) {
      ops.push_back({about.op});
    }
  }
  for (const DType to : ir::all_dtypes()) {
    if (to != dtype) ops.push_back({ir::ScalarOp::cast, to});
  }
  return ops;
}

std::vector<Chain> shuffled(std::vector<Chain> chains, Random& random) {
  for (Chain& chain : chains) chain.seed = random.bits();
  for (std::int64_t i = std::ssize(chains) - 1; i > 0; --i) {
    std::swap(chains[i], chains[random.integer(0, i)]);
  }
  return chains;
}

}  // namespace

std::vector<Chain> stored_chains(DType dtype, Random& random) {
  constexpr int kSpellingsOfAPair = 12;
  const std::vector<ChainOp> ops = ops_on(dtype);
  std::vector<Chain> chains;
  for (const ChainOp& f : ops) {
    for (const ChainOp& g : ops) {
      chains.insert(chains.end(), kSpellingsOfAPair, {.ops = {f, g}});
      for (const ChainOp& h : ops) {
        chains.push_back({{f, g, h}, ChainShape::line});
        if (info(f.op).arity > 1) chains.push_back({{f, g, h}, ChainShape::tree});
        if (info(f.op).arity > 1 || info(g.op).arity > 1) {
          chains.push_back({{f, g, h}, ChainShape::fan});
        }
      }
    }
  }
  return shuffled(std::move(chains), random);
}

std::vector<Chain> reduced_chains(DType dtype, Random& random) {
  const std::vector<ChainOp> ops = ops_on(dtype);
  std::vector<Chain> chains;
  for (const ChainOp& f : ops) {
    chains.push_back({.ops = {f}, .end = ChainEnd::cumsum});
    for (const ChainEnd end : {ChainEnd::max, ChainEnd::min, ChainEnd::sum}) {
      chains.push_back({.ops = {f}, .end = end});
      for (const ChainOp& g : ops) chains.push_back({.ops = {f, g}, .end = end});
    }
  }
  return shuffled(std::move(chains), random);
}

TensorMap chain_data(Random& random) {
  // Some rows have no extremes or few, since one would hide the rest of its row from a reduction.
  const auto share = [](std::int64_t i) {
    constexpr std::array<double, kChainRows> kShares{0, 0, 0.02, 0.2, 0.5, 0.9};
    return kShares[i / kChainColumns % kChainRows];
  };
  TensorMap data;
  for (const DType dtype : ir::all_dtypes()) {
    data[cat("x_", dtype)] =
        tensor_with_extremes(random, dtype, {kChainSlices * kChainRows, kChainColumns}, share);
  }
  return data;
}

ChainGraph::Term ChainGraph::converted(const Term& term, DType dtype) {
  if (term.value.dtype() == dtype) return term;
  return {cast(term.value, dtype), cat(dtype, '(', term.text, ')')};
}

ChainGraph::Term ChainGraph::input(DType dtype) {
  Value& source = sources_[dtype];
  if (!source.defined()) {
    const std::string name = cat("x_", dtype);
    inputs[name] = data_.at(name);
    source = graph.input(name, dtype, {kChainSlices * kChainRows, kChainColumns});
  }
  const std::int64_t first = slices_++ % kChainSlices * kChainRows;
  read_.push_back({slice(source, 0, first, first + kChainRows), cat('x', read_.size())});
  return read_.back();
}

ChainGraph::Term ChainGraph::side_operand(DType dtype) {
  if (random_.chance(0.15)) {
    Term again = random_.pick(read_);
    if (again.value.dtype() == dtype) return again;
  }
  if (dtype == boolean || random_.chance(0.75)) return input(dtype);
  const ir::Number number =
      random_.chance(0.25)
          ? extreme_number(random_, dtype)
          : ir::convert({.integer = random_.pick({0, 0, -1, -1, 1, 2, 3, -4})}, i64, dtype);
  const Tensor constant = Tensor::empty(dtype, {});
  ir::store_number(constant.data(), dtype, number);
  return {graph.constant(constant), is_float(dtype) ? cat(number.real) : cat(number.integer)};
}

/// Applies an op to one or two terms. It finds any other operands, and casts what it must.
ChainGraph::Term ChainGraph::apply(const ChainOp& step, std::vector<Term> operands) {
  if (step.op == ir::ScalarOp::cast) return converted(operands[0], step.to);
  if (step.op == ir::ScalarOp::bitcast) {
    const bool from_float = is_float(operands[0].value.dtype());
    const Term word = converted(operands[0], from_float ? f32 : i32);
    return {bitcast(word.value, from_float ? i32 : f32), cat("bitcast(", word.text, ')')};
  }
  const ir::ScalarOpInfo& about = info(step.op);
  std::vector<Term> ordered;
  if (step.op == ir::ScalarOp::where) {
    const bool is_condition = operands[0].value.dtype() == boolean;
    ordered.push_back(is_condition ? operands[0] : input(boolean));
    if (is_condition) operands.erase(operands.begin());
    if (operands.empty()) operands.push_back(side_operand(dtype_));
  }
  DType type = operands[0].value.dtype();
  if (!accepts(about.domain, type)) type = accepts(about.domain, dtype_) ? dtype_ : boolean;
  if (about.arity > 1) {
    if (operands.size() == 1) operands.push_back(side_operand(type));
    if (random_.chance(0.5)) std::swap(operands[0], operands[1]);
  }
  for (const Term& operand : operands) ordered.push_back(converted(operand, type));

  std::vector<Operand> values;
  std::string text;
  for (const Term& term : ordered) {
    values.emplace_back(term.value);
    text += cat(text.empty() ? "" : ", ", term.text);
  }
  return {ir::elementwise(step.op, values), cat(about.name, '(', text, ')')};
}

/// The part of a chain that has the op at `level` outermost.
ChainGraph::Term ChainGraph::grow(const Chain& chain, std::size_t level) {
  const ChainOp& step = chain.ops[level];
  const std::size_t last = chain.ops.size() - 1;
  if (level == last || (chain.shape == ChainShape::tree && level > 0)) {
    return apply(step, {input(dtype_)});
  }
  std::vector<Term> operands{grow(chain, level + 1)};
  if (chain.shape != ChainShape::line && info(step.op).arity > 1) {
    operands.push_back(grow(chain, last));
  }
  return apply(step, std::move(operands));
}

std::string ChainGraph::add_output(const Chain& chain) {
  random_ = Random(chain.seed);
  read_.clear();
  Term term = grow(chain, 0);
  if (chain.end != ChainEnd::store && term.value.dtype() == boolean) term = converted(term, i32);
  const int axis = random_.chance(0.75) ? 1 : 0;
  const auto end_with = [&](const char* name, const Value& value) {
    term = {value, cat(name, '(', term.text, ", axis=", axis, ')')};
  };
  switch (chain.end) {
    case ChainEnd::store: break;
    case ChainEnd::max: end_with("max", max(term.value, axis)); break;
    case ChainEnd::min: end_with("min", min(term.value, axis)); break;
    case ChainEnd::sum: end_with("sum", sum(term.value, axis)); break;
    case ChainEnd::cumsum: end_with("cumsum", cumsum(term.value, axis)); break;
  }
  graph.output(cat('y', outputs_++), term.value);
  return term.text;
}

}  // namespace andon::test
