#include "ir/ops/registry.hpp"

#include <algorithm>
#include <charconv>

namespace andon::ir {
namespace {

/// What a Registration was given.
struct Declaration {
  Registration::Builder build;
  std::optional<std::size_t> parameter_count;
  std::string signature;
  std::string doc;
};

/// A function's static, so that it exists before the first Registration of any file runs.
std::vector<Declaration>& registered() {
  static std::vector<Declaration> declarations;
  return declarations;
}

/// A scalar op needs no Registration: its row of the scalar op table says enough.
Declaration declare(const ScalarOpInfo& scalar) {
  std::string_view parameters = scalar.arity == 1 ? "x: Value, /" : "a: Operand, b: Operand, /";
  if (scalar.op_class == ScalarOpClass::select) {
    parameters = "condition: Value, a: Operand, b: Operand";
  }
  std::string doc(scalar.doc);
  if (scalar.domain != Domain::any && scalar.domain != Domain::numbers) {
    doc += cat(" Takes only ", scalar.domain, '.');
  }
  return {[op = scalar.op](const Call& call) { return elementwise(op, call.operands); },
          std::nullopt, cat(scalar.name, '(', parameters, ')'), doc};
}

/// The scalar ops in their table's order, then the rest by name. The order of registration would
/// depend on the linker.
std::vector<Declaration> all_declarations() {
  std::vector<Declaration> all;
  for (const ScalarOpInfo& scalar : graph_scalar_ops()) {
    // A conversion takes its result's type as an attribute, so it has a Registration.
    if (scalar.op_class != ScalarOpClass::conversion) all.push_back(declare(scalar));
  }
  const auto first = all.insert(all.end(), registered().begin(), registered().end());
  std::ranges::sort(first, all.end(), {}, &Declaration::signature);
  return all;
}

/// Removes from `text` all up to and including the first `separator`, and returns what preceded it.
std::string_view take_until(std::string_view& text, std::string_view separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), head.size() + separator.size()));
  return head;
}

Attribute parse_default(std::string_view text) {
  if (text == "True" || text == "False") return text == "True";
  if (text.starts_with('"')) return Size(std::string(text));  // A word is held as a named size.
  if (const std::optional<DType> dtype = parse_dtype(text)) return *dtype;
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  ensure(error == std::errc() && end == text.end(), "an op's signature has the default ", text);
  if (text.find_first_not_of("-0123456789") != std::string_view::npos) return number;
  return Size(static_cast<std::int64_t>(number));
}

/// A declaration with its signature parsed. It refers to the declaration's strings.
struct Entry {
  OpInfo info;
  std::vector<std::string_view> parameters;
  Attributes defaults;
  const Registration::Builder* build = nullptr;
};

Entry parse(const Declaration& declaration) {
  std::string_view rest = declaration.signature;
  Entry entry{.info = {.name = take_until(rest, "("),
                       .signature = declaration.signature,
                       .doc = declaration.doc},
              .build = &declaration.build};
  OpInfo& info = entry.info;
  for (rest = take_until(rest, ")"); !rest.empty();) {
    std::string_view text = take_until(rest, ", ");
    if (text == "/" || text == "*") continue;  // These matter only to Python.
    const std::string_view name = take_until(text, ": ");
    const std::string_view type = take_until(text, " = ");
    const std::string_view default_value = text;
    entry.parameters.push_back(name);
    if (type == "Sequence[Value]" || name.starts_with('*')) {
      ++info.min_operands;
      info.max_operands = -1;
    } else if (type.starts_with("Value") || type.starts_with("Operand")) {
      ensure(info.attributes.empty(), info.name, ": operands must precede attributes");
      if (default_value != "None") ++info.min_operands;
      ++info.max_operands;
    } else {
      info.attributes.push_back(name);
      if (type == "Dimension | Value") ++info.max_operands;
      if (!default_value.empty() && default_value != "None") {
        entry.defaults.emplace(name, parse_default(default_value));
      }
    }
  }
  ensure(declaration.parameter_count.value_or(entry.parameters.size()) == entry.parameters.size(),
         info.name, ": the signature and the function differ in their number of parameters");
  return entry;
}

const std::vector<Entry>& entries() {
  static const std::vector<Declaration> declarations = all_declarations();
  static const std::vector<Entry> table = [] {
    std::vector<Entry> parsed(declarations.size());
    std::ranges::transform(declarations, parsed.begin(), parse);
    return parsed;
  }();
  return table;
}

const Entry& find_op(const Op& op, std::string_view name) {
  for (const Entry& entry : entries()) {
    if (entry.info.name == name) return entry;
  }
  std::vector<std::string_view> names;
  for (const Entry& entry : entries()) names.push_back(entry.info.name);
  op.fail("unknown op", suggestion(name, names));
}

void check_use(const Op& op, const OpInfo& info, int count, const Attributes& attributes) {
  if (count < info.min_operands || (info.max_operands >= 0 && count > info.max_operands)) {
    std::string wanted = cat(info.min_operands);
    if (info.max_operands != info.min_operands) {
      wanted += info.max_operands < 0 ? " or more" : cat(" or ", info.max_operands);
    }
    op.fail("it takes ", wanted, wanted == "1" ? " operand" : " operands", ", and has ", count,
            count > info.min_operands && !info.attributes.empty() ? "; attributes go by name" : "");
  }
  for (const auto& [name, value] : attributes) {
    if (std::ranges::find(info.attributes, name) == info.attributes.end()) {
      op.fail("unknown attribute '", name, "'", suggestion(name, info.attributes));
    }
  }
}

}  // namespace

void Registration::add(Builder build, std::optional<std::size_t> parameter_count,
                       std::string_view signature, std::string_view doc) {
  registered().push_back(
      {std::move(build), parameter_count, std::string(signature), std::string(doc)});
}

}  // namespace andon::ir

namespace andon {

std::span<const OpInfo> op_table() {
  static const std::vector<OpInfo> table = [] {
    std::vector<OpInfo> all(ir::entries().size());
    std::ranges::transform(ir::entries(), all.begin(), &ir::Entry::info);
    return all;
  }();
  return table;
}

Value apply(Graph& graph, std::string_view name, std::span<const Operand> operands,
            const Attributes& attributes) {
  const auto& owner = ir::GraphAccess::graph(graph);
  const ir::Op op(name, owner, operands.empty() ? std::source_location() : operands[0].where);
  const ir::Entry& entry = ir::find_op(op, name);
  ir::check_use(op, entry.info, static_cast<int>(operands.size()), attributes);

  bool has_tensor = false;
  for (const Operand& operand : operands) {
    const auto* value = std::get_if<Value>(&operand.what);
    if (value == nullptr) continue;
    if (ir::GraphAccess::graph(*value) != owner) op.fail("an operand is not a value of this graph");
    has_tensor = true;
  }
  // An op finds its graph through a tensor, so make one if all the operands are numbers.
  std::vector<Operand> given(operands.begin(), operands.end());
  if (!has_tensor && !operands.empty()) {
    // An integer or a size that is being cast must not be rounded to f32 first.
    const bool exact = name == "cast" && std::holds_alternative<Size>(operands[0].what);
    given.back() = op.tensor(operands.back(), exact ? i64 : f32);
  }

  Attributes complete = attributes;
  complete.insert(entry.defaults.begin(), entry.defaults.end());  // Keeps those that are given.
  return (*entry.build)({graph, op, given, complete, entry.parameters});
}

}  // namespace andon
