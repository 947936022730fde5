// Parses the statements of the text format. docs/format.md has the grammar.
#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "ir/graph/graph.hpp"
#include "ir/text/annotation.hpp"
#include "ir/text/expressions.hpp"
#include "ir/text/primitives.hpp"
#include "support/float_state.hpp"
#include "support/limits.hpp"

namespace andon {
namespace ir::text {
namespace {

class Parser {
 public:
  explicit Parser(const std::string& file) : file_(file) {}

  void read_line(Line line) {
    if (line.at_end()) return;
    const Token first = line.peek();
    try {
      statement(line);
    } catch (const Error& error) {
      // Add this line's position unless the message has it. An op's error starts with the op's
      // source, which an annotation may have set to another file.
      if (std::string_view(error.what()).starts_with(cat(file_, ':', line.number(), ':'))) throw;
      line.raise(first, error.kind(), error.what());
    }
    if (!line.at_end()) line.expected("the end of the line");
    started_ = true;
  }

  andon::Graph finish() {
    for (const auto& [line, id] : output_guards_) {
      const std::int32_t output = graph()[id].guard.output;
      if (output < 0 || std::cmp_greater_equal(output, graph().outputs.size())) {
        line.fail(line.peek(), "this guard's 'output' must be the position, from 0, of one of the ",
                  graph().outputs.size(), " outputs");
      }
    }
    handle_.set_source({});
    return handle_;
  }

 private:
  Graph& graph() { return *GraphAccess::graph(handle_); }

  // The keywords are not reserved: `output = ...` assigns.
  void statement(Line& line) {
    if (!line.peek().is_name()) line.expected("a statement");
    const Token first = line.peek();
    const Token second = line.second();
    if (second.text != "=" && second.text != ":") {
      if (line.accept("andon")) return version(line, first);
      if (line.accept("input") || line.accept("weight")) return declaration(line, first.text);
      if (line.accept("constant")) return constant(line);
      if (line.accept("output")) return outputs(line);
      if (line.accept("update")) return update(line);
      if (line.accept("require")) return requirement(line);
      if (second.kind != TokenKind::symbol) {
        constexpr std::array<std::string_view, 7> kKeywords{
            "input", "weight", "constant", "output", "update", "require", "andon"};
        line.choice("'NAME = ...' or a keyword", kKeywords);
      }
    }
    assignment(line);
  }

  void version(Line& line, const Token& keyword) const {
    if (started_) line.fail(keyword, "the version goes before every other statement");
    const Token number = line.peek();
    const std::int64_t version = read_integer(line, 1, INT32_MAX);
    if (version > kFormatVersion) {
      line.fail(number, "this is version ", version, " of the format, and this Andon reads up to ",
                kFormatVersion, "; it needs a newer Andon");
    }
  }

  Token new_name(Line& line) const {
    const Token name = line.name("a name");
    scope_.check_new(line, name);
    return name;
  }

  Type declared_type(Line& line) {
    if (!line.accept(":")) line.expected("':' and a type, like ': f32[rows, 4]'");
    return read_type(line, scope_.note_sizes());
  }

  static std::string own_name(const Token& name) {
    std::string text = name.name();
    return is_temporary(text) ? "" : text;
  }

  const Source& read_source(Line& line, std::string_view op, std::string name) {
    previous_ = read_annotation(
        line,
        {.op = std::string(op), .name = std::move(name), .file = file_, .line = line.number()},
        previous_);
    return previous_;
  }

  // Gives `source`, with no defaults filled in, to the nodes and requirements that are added next.
  std::int32_t use_source(const Source& source) {
    std::vector<Source>& sources = graph().sources;
    if (sources.back() != source) sources.push_back(source);
    return graph().building.source = static_cast<std::int32_t>(sources.size() - 1);
  }

  void declaration(Line& line, std::string_view keyword) {
    const Token name = new_name(line);
    Type type = declared_type(line);
    const Source& source = read_source(line, keyword, name.name());
    handle_.set_source(source);
    Value value = keyword == "input"
                      ? handle_.input(name.name(), type.dtype, std::move(type.shape))
                      : handle_.weight(name.name(), type.dtype, std::move(type.shape));
    graph().nodes[static_cast<std::size_t>(GraphAccess::node(value))].source = use_source(source);
    scope_.define(line, name, std::move(value));
  }

  NodeId define_node(Line& line, const Token& name, std::string_view op, Type type, Node node) {
    node.dtype = type.dtype;
    node.shape = std::move(type.shape);
    use_source(read_source(line, op, own_name(name)));
    const NodeId id = add_node(graph(), std::move(node));
    scope_.define(line, name, GraphAccess::value(GraphAccess::graph(handle_), id));
    return id;
  }

  void constant(Line& line) {
    const Token name = new_name(line);
    Type type = declared_type(line);
    line.expect("=");
    auto data = std::make_shared<const std::vector<std::byte>>(read_elements(line, type));
    define_node(line, name, "constant", std::move(type),
                {.kind = NodeKind::constant, .data = std::move(data)});
  }

  void primitive(Line& line, const Token& name, Type type) {
    const Line start = line;
    Node node = read_primitive(line, [&] { return GraphAccess::node(scope_.read_value(line)); });
    const bool guards_output =
        node.kind == NodeKind::guard && node.guard.reason == GuardReason::output;
    const std::string_view word = primitive_word(node);
    const NodeId id = define_node(line, name, word, std::move(type), std::move(node));
    if (guards_output) output_guards_.emplace_back(start, id);
  }

  void assignment(Line& line) {
    if (line.second().text == "(") line.fail(line.peek(), "a call needs a name: 'y = ...'");
    const Token name = new_name(line);
    std::optional<Type> type;
    if (line.at(":")) type = declared_type(line);
    if (!line.accept("=")) {
      line.expected("'='", type ? "; a declaration starts with 'input' or 'weight'" : "");
    }
    if (type && line.at("prim") && line.second().text == ".") {
      return primitive(line, name, *std::move(type));
    }

    // Each op is added as it is read, so the annotation at the end is needed first.
    Line end = line;
    while (!end.at_end() && !end.at("@")) end.next();
    const Token annotation = end.peek();
    const Source& source = read_source(end, "", own_name(name));
    const Operand result = read_expression(line, scope_, handle_, source);
    if (line.peek().text.data() != annotation.text.data()) line.expected("the end of the line");
    line = end;

    handle_.set_source(source);
    const auto* tensor = std::get_if<Value>(&result.what);
    Value value = tensor != nullptr ? *tensor : handle_.scalar(result, type ? type->dtype : f32);
    if (type && *type != Type{value.dtype(), value.shape()}) {
      line.fail(name, shown(name), " is declared as ", type_text(type->dtype, type->shape),
                ", but is ", type_text(value.dtype(), value.shape()));
    }
    scope_.define(line, name, std::move(value));
  }

  void outputs(Line& line) {
    handle_.set_source({.file = file_, .line = line.number()});
    do {
      if (line.second().text == "(")
        line.fail(line.peek(), "name this first: 'y = ...', 'output y'");
      Token name = line.peek();
      const Value value = scope_.read_value(line);
      if (line.accept("as")) name = line.name("the output's name");
      const Guarding guarding = line.accept("unguarded") ? unguarded : guarded;
      if (line.peek().is_name()) {
        constexpr std::array<std::string_view, 2> kWords{"as", "unguarded"};
        line.expected("',', 'as NAME' or 'unguarded'", suggestion(line.peek().text, kWords));
      }
      handle_.output(name.name(), value, guarding);
    } while (line.accept(","));
  }

  void update(Line& line) {
    const Value input = scope_.read_value(line);
    line.expect("=");
    const Source source{.file = file_, .line = line.number()};
    const Token first = line.peek();
    const Operand result = read_expression(line, scope_, handle_, source);
    const auto* value = std::get_if<Value>(&result.what);
    if (value == nullptr) line.fail(first, "an input's new value must be a tensor");
    handle_.set_source(source);
    handle_.update(input, *value, line.accept("unguarded") ? unguarded : guarded);
  }

  void requirement(Line& line) {
    constexpr std::array<std::string_view, 3> kRelations{"==", "<=", ">="};
    Size left = read_size(line, scope_.note_sizes());
    const std::string_view relation = kRelations[line.choice("a relation", kRelations)];
    Size right = read_size(line, scope_.note_sizes());
    if (relation == ">=") std::swap(left, right);
    std::string what = "a requirement is not met";
    if (line.accept(",")) what = line.name("a message in double quotes").name();
    use_source(read_source(line, "require", ""));
    require(graph(), left, right, relation == "==", std::move(what));
  }

  const std::string& file_;
  andon::Graph handle_;
  Scope scope_;
  Source previous_;
  bool started_ = false;
  std::vector<std::pair<Line, NodeId>> output_guards_;
};

void check_is_text(std::string_view text, const std::string& file) {
  if (std::cmp_greater(text.size(), kMaxTextBytes)) {
    fail(ErrorKind::limit, file, ": the text is past the limit of ", kMaxTextBytes, " bytes");
  }
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    fail(ErrorKind::input, file, ":1:1: this is UTF-16; save the file as UTF-8");
  }
  if (text.substr(0, 4096).find('\0') != std::string_view::npos) {
    fail(ErrorKind::input, file, ":1:1: this is a binary file, and not a graph in UTF-8 text",
         file.ends_with(".onnx") ? "; convert it with 'python -m andon.onnx'" : "");
  }
}

}  // namespace
}  // namespace ir::text

Graph Graph::parse(std::string_view text, const std::string& file) {
  const DefaultFloatState float_state;
  ir::text::check_is_text(text, file);
  if (constexpr std::string_view kMark = "\xEF\xBB\xBF"; text.starts_with(kMark)) {
    text.remove_prefix(kMark.size());
  }
  ir::text::Parser parser(file);
  for (int number = 1; !text.empty(); ++number) {
    const auto* end = std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; });
    parser.read_line({{text.begin(), end}, file, number});
    text = {end, text.end()};
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
  }
  return parser.finish();
}

}  // namespace andon
