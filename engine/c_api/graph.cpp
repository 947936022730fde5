// Building graphs from C.
#include <charconv>
#include <cstring>

#include "andon/op_table.hpp"
#include "engine/c_api/boundary.hpp"
#include "ir/types/dtype.hpp"

using namespace andon;
using namespace andon::c_api;

namespace {

// The C caller's line is unknown. Without this, ops would record a line of this file.
constexpr std::source_location kNowhere;

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

Shape parse_shape(std::string_view spelled) {
  std::string_view text = trimmed(spelled);
  if (!text.starts_with('[') || !text.ends_with(']')) {
    fail(ErrorKind::input, "'", spelled, "' is not a list of sizes, such as [rows, 4]");
  }
  text = trimmed(text.substr(1, text.size() - 2));
  Shape shape;
  if (text.empty()) return shape;
  std::size_t start = 0;
  int depth = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') quoted = !quoted;
    if (quoted) {
      at += c == '\\' ? 1 : 0;
    } else if (c == '(' || c == ')') {
      depth += c == '(' ? 1 : -1;
    } else if (c == ',' && depth == 0) {
      shape.emplace_back(std::string(text.substr(start, at - start)));
      start = at + 1;
    }
  }
  shape.emplace_back(std::string(text.substr(start)));
  return shape;
}

Attribute parse_attribute(std::string_view name, std::string_view spelled) {
  const std::string_view text = trimmed(spelled);
  if (name == "equation") {
    const bool quoted = text.size() >= 2 && text.starts_with('"') && text.ends_with('"');
    return Text{std::string(quoted ? text.substr(1, text.size() - 2) : text)};
  }
  if (text == "true" || text == "false") return text == "true";
  if (const auto dtype = parse_dtype(text)) return *dtype;
  if (text.starts_with('[')) return parse_shape(text);
  double real = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), real);
  const bool is_integer = text.find_first_not_of("-0123456789") == std::string_view::npos;
  if (error == std::errc() && end == text.end() && !is_integer) return real;
  return Size(std::string(text));
}

DType checked(const andon_dtype& dtype) {
  int number = 0;  // C lets an enum hold any int, and C++ doesn't.
  std::memcpy(&number, &dtype, sizeof number);
  for (const DType known : ir::all_dtypes()) {
    if (to_c(known) == number) return known;
  }
  fail(ErrorKind::input, number, " is not an andon_dtype");
}

template <typename Make>
andon_status give_graph(andon_graph** graph, Make make) {
  return at_boundary([&] {
    required(graph, "graph");
    *graph = std::make_unique<andon_graph>(make()).release();
  });
}

template <typename Make>
andon_status give_value(andon_graph* graph, const andon_value** value, Make make) {
  return at_boundary([&] {
    required(value, "value");
    *value = &required(graph, "graph")->values.emplace_back(Operand(make(graph->graph), kNowhere));
  });
}

}  // namespace

andon_status andon_graph_create(andon_graph** graph) {
  return give_graph(graph, [] { return Graph(); });
}

andon_status andon_graph_parse(const char* text, const char* file, andon_graph** graph) {
  return give_graph(graph, [&] {
    return Graph::parse(required(text, "text"), file != nullptr ? file : "<text>");
  });
}

andon_status andon_graph_load(const char* path, andon_graph** graph) {
  return give_graph(graph, [&] { return Graph::load(required(path, "path")); });
}

andon_status andon_graph_save(const andon_graph* graph, const char* path) {
  return at_boundary([&] { required(graph, "graph")->graph.save(required(path, "path")); });
}

andon_status andon_graph_to_text(const andon_graph* graph, char** text) {
  return at_boundary([&] {
    required(text, "text");
    *text = give_text(required(graph, "graph")->graph.to_text());
  });
}

void andon_graph_destroy(andon_graph* graph) { delete graph; }

andon_status andon_graph_input(andon_graph* graph, const char* name, andon_dtype dtype,
                               const char* shape, const andon_value** value) {
  return give_value(graph, value, [&](Graph& built) {
    return built.input(required(name, "name"), checked(dtype),
                       parse_shape(required(shape, "shape")), kNowhere);
  });
}

andon_status andon_graph_weight(andon_graph* graph, const char* name, andon_dtype dtype,
                                const char* shape, const andon_value** value) {
  return give_value(graph, value, [&](Graph& built) {
    return built.weight(required(name, "name"), checked(dtype),
                        parse_shape(required(shape, "shape")), kNowhere);
  });
}

andon_status andon_graph_constant(andon_graph* graph, const andon_tensor* tensor,
                                  const andon_value** value) {
  return give_value(graph, value, [&](Graph& built) {
    return built.constant(borrow(tensor, "argument", "tensor"), kNowhere);
  });
}

andon_status andon_graph_number(andon_graph* graph, double number, const andon_value** value) {
  return give_value(graph, value, [&](Graph&) { return number; });
}

andon_status andon_graph_size(andon_graph* graph, const char* size, const andon_value** value) {
  return give_value(graph, value, [&](Graph&) { return Size(required(size, "size")); });
}

andon_status andon_graph_apply(andon_graph* graph, const char* op,
                               const andon_value* const* operands, size_t operand_count,
                               const andon_attribute* attributes, size_t attribute_count,
                               const andon_value** value) {
  return give_value(graph, value, [&](Graph& built) {
    std::vector<Operand> given;
    for (const andon_value* operand : array(operands, operand_count, "operands")) {
      given.push_back(required(operand, "operands[i]")->operand);
    }
    Attributes named;
    for (const andon_attribute& attribute : array(attributes, attribute_count, "attributes")) {
      const char* name = required(attribute.name, "attributes[i].name");
      named[name] = parse_attribute(name, required(attribute.value, "attributes[i].value"));
    }
    return apply(built, required(op, "op"), given, named);
  });
}

andon_status andon_graph_output(andon_graph* graph, const char* name, const andon_value* value,
                                int guarded) {
  return at_boundary([&] {
    required(name, "name");
    const auto* tensor = std::get_if<Value>(&required(value, "value")->operand.what);
    if (tensor == nullptr) fail(ErrorKind::input, "output '", name, "' must be a tensor");
    required(graph, "graph")
        ->graph.output(name, *tensor, guarded != 0 ? Guarding::guarded : Guarding::unguarded);
  });
}

andon_status andon_graph_update(andon_graph* graph, const andon_value* input,
                                const andon_value* value, int guarded) {
  return at_boundary([&] {
    const auto* before = std::get_if<Value>(&required(input, "input")->operand.what);
    const auto* after = std::get_if<Value>(&required(value, "value")->operand.what);
    if (before == nullptr || after == nullptr) {
      fail(ErrorKind::input, "an update's input and value must be tensors");
    }
    required(graph, "graph")
        ->graph.update(*before, *after, guarded != 0 ? Guarding::guarded : Guarding::unguarded);
  });
}

andon_status andon_graph_set_source(andon_graph* graph, const char* name, const char* file,
                                    int line) {
  return at_boundary([&] {
    required(graph, "graph")
        ->graph.set_source({.name = name != nullptr ? name : "",
                            .file = file != nullptr ? file : "",
                            .line = line});
  });
}
