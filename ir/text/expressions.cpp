#include "ir/text/expressions.hpp"

#include <algorithm>
#include <vector>

#include "ir/text/annotation.hpp"
#include "support/limits.hpp"

namespace andon::ir::text {
namespace {

constexpr std::string_view kNoOperators =
    "operators work only on sizes; tensors use add, sub, mul, div, neg and the like";

class ExpressionReader {
 public:
  ExpressionReader(Line& line, Scope& scope, andon::Graph& graph, const Source& source)
      : line_(line), scope_(scope), graph_(graph), source_(source) {}

  Operand operand(int depth) {
    Operand result = term(depth);
    const Token& after = line_.peek();
    if (after.text == "[") line_.fail(after, "there is no indexing; use slice or take");
    if (after.kind == TokenKind::symbol && after.text.find_first_of("+-*/<>") == 0) {
      line_.fail(after, kNoOperators);
    }
    return result;
  }

 private:
  Operand term(int depth) {
    const Token first = line_.peek();
    if (ends_argument(first)) line_.expected("a value");
    if (first.text == "[") {
      line_.fail(first, "a list is not an operand; attributes go by name, and a tensor is ",
                 "declared like 'constant c: f32[2] = [1, 2]'");
    }
    if (const auto number = accept_number(line_)) {
      return std::visit([](auto value) { return Operand(value); }, *number);
    }
    if (first.text == "true" || first.text == "false") {
      graph_.set_source(source_at(depth));
      return graph_.scalar(read_bool(line_) ? 1 : 0, boolean);
    }
    const Token second = line_.second();
    if (first.text == "prim" && second.text == ".") {
      line_.fail(first, "a primitive is a statement of its own, with its type: ",
                 "'y: f32[4] = prim.neg(x)'");
    }
    if (first.kind == TokenKind::word && second.text == "(") {
      return first.text == "size" ? Operand(explicit_size()) : Operand(call(depth));
    }
    if (first.is_name() &&
        (scope_.find(first.name()) != nullptr || !scope_.is_size(first.name()))) {
      if (second.text == "/") line_.fail(second, kNoOperators);
      return scope_.read_value(line_);
    }
    return read_size(line_, [this](const Token& name) {
      if (scope_.is_size(name.name())) return;
      if (scope_.find(name.name()) != nullptr) line_.fail(name, kNoOperators);
      line_.fail(name, shown(name), " is not defined", scope_.similar(name.name(), true));
    });
  }

  // Any name may be a size, since Options::sizes can bind one that no input gives.
  NameCheck any_size() {
    return [this](const Token& name) {
      if (scope_.is_size(name.name())) return;
      if (scope_.find(name.name()) != nullptr) {
        line_.fail(name, shown(name), " is a tensor, and a size is needed here");
      }
      hint_ = scope_.similar(name.name(), false);
      scope_.note_sizes()(name);
    };
  }

  Size explicit_size() {
    line_.expect("size");
    line_.expect("(");
    Size size = read_size(line_, any_size());
    line_.expect(")");
    return size;
  }

  Source source_at(int depth) const {
    return depth == 0 ? source_ : Source{.file = source_.file, .line = source_.line};
  }

  const OpInfo& read_op() {
    const Token word = line_.next();
    const std::span<const OpInfo> table = op_table();
    const auto found = std::ranges::find(table, word.text, &OpInfo::name);
    if (found != table.end()) return *found;
    std::vector<std::string_view> names(table.size());
    std::ranges::transform(table, names.begin(), &OpInfo::name);
    line_.fail(word, "unknown op ", shown(word), suggestion(word.text, names));
  }

  Attribute attribute_value(std::string_view key) {
    if (key == "dtype") return read_dtype(line_);
    if (key == "equation") return Text{line_.name("an equation in double quotes").name()};
    if (line_.at("[")) return read_shape(line_, any_size());
    if (line_.at("true") || line_.at("false")) return read_bool(line_);
    if (const auto number = accept_number(line_)) {
      if (const auto* integer = std::get_if<std::int64_t>(&*number)) return Size(*integer);
      return std::get<double>(*number);
    }
    if (key == "shape" || key == "axes") line_.expected("a list in '[' and ']'");
    return read_size(line_, any_size());
  }

  void attribute(const OpInfo& op, Attributes& attributes, std::vector<Operand>& operands) {
    const Token key = line_.peek();
    if (op.attributes.empty())
      line_.fail(key, op.name, " has no attributes, but is given ", shown(key));
    line_.choice(cat("an attribute of ", op.name), op.attributes);
    if (attributes.contains(key.text)) line_.fail(key, shown(key), " is given twice");
    line_.expect("=");
    const bool takes_tensor =
        op.signature.find(cat(key.text, ": Dimension | Value")) != std::string_view::npos;
    if (takes_tensor && line_.peek().is_name() && scope_.find(line_.peek().name()) != nullptr) {
      operands.emplace_back(scope_.read_value(line_));
      return;
    }
    attributes.emplace(key.text, attribute_value(key.text));
  }

  Value call(int depth) {
    if (depth >= kMaxNesting) {
      line_.raise(line_.peek(), ErrorKind::limit,
                  cat("calls nest past the limit of ", kMaxNesting, "; name an inner one"));
    }
    const OpInfo& op = read_op();
    std::vector<Operand> operands;
    Attributes attributes;
    line_.list("(", ")", [&] {
      if (line_.peek().is_name() && line_.second().text == "=") {
        attribute(op, attributes, operands);
      } else {
        if (!attributes.empty())
          line_.expected("an attribute, like 'axis=1'", "; operands go first");
        operands.push_back(operand(depth + 1));
      }
    });
    graph_.set_source(source_at(depth));
    try {
      return andon::apply(graph_, op.name, operands, attributes);
    } catch (const Error& error) {
      fail(error.kind(), error.what(), hint_);
    }
  }

  Line& line_;
  Scope& scope_;
  andon::Graph& graph_;
  const Source& source_;
  std::string hint_;  // Suggests a name for a new size that may be a typo. Shown if the op fails.
};

}  // namespace

void Scope::check_new(const Line& line, const Token& name) const {
  if (is_literal_word(name.text)) {
    line.fail(name, shown(name), " is a literal; as a name it goes in double quotes");
  }
  if (const auto found = values_.find(name.name()); found != values_.end()) {
    line.fail(name, shown(name), " is already defined, on line ", found->second.line);
  }
}

void Scope::define(const Line& line, const Token& name, Value value) {
  values_.emplace(name.name(), Definition{std::move(value), line.number()});
}

const Value* Scope::find(const std::string& name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? nullptr : &found->second.value;
}

Value Scope::read_value(Line& line) const {
  const Token name = line.name("a value's name");
  const Value* value = find(name.name());
  if (value == nullptr) line.fail(name, shown(name), " is not defined", similar(name.name(), true));
  return *value;
}

NameCheck Scope::note_sizes() {
  return [this](const Token& name) { sizes_.insert(name.name()); };
}

std::string Scope::similar(std::string_view name, bool values) const {
  // Each new size asks for a hint, so a text of nothing but new sizes would take quadratic time.
  constexpr std::size_t kMostSizes = 64;
  std::vector<std::string_view> names;
  if (values) {
    for (const auto& [defined, definition] : values_) names.push_back(defined);
    std::ranges::sort(names);
  }
  if (sizes_.size() <= kMostSizes) names.insert(names.end(), sizes_.begin(), sizes_.end());
  names.insert(names.end(), {"true", "false"});
  if (values) names.insert(names.end(), {"inf", "nan"});
  return suggestion(name, names);
}

Operand read_expression(Line& line, Scope& scope, andon::Graph& graph, const Source& source) {
  return ExpressionReader(line, scope, graph, source).operand(0);
}

}  // namespace andon::ir::text
