#include "tests/files/properties.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <stdexcept>
#include <tuple>

#include "andon/quantize.hpp"
#include "ir/graph/graph.hpp"
#include "runtime/files/tensor_files.hpp"
#include "support/strings.hpp"

namespace andon::test {
namespace {

const std::string& file_name() {
  static const std::string name = "given";
  return name;
}

void demand(bool holds, std::string_view property, std::string_view detail = {}) {
  if (!holds) throw std::logic_error(cat(property, '\n', detail));
}

// A refusal blames the input, and begins with `prefix`.
template <typename Read>
auto attempt(const Read& read, std::string_view prefix) -> std::optional<decltype(read())> {
  try {
    return read();
  } catch (const Error& error) {
    demand(error.kind() == ErrorKind::input || error.kind() == ErrorKind::limit,
           "a refusal must blame the input", error.what());
    demand(std::string_view(error.what()).starts_with(prefix), "a refusal must name the file",
           error.what());
    return {};
  }
}

// The text has one spelling for every NaN.
bool same_elements(const ir::Node& a, const ir::Node& b) {
  if (a.kind != ir::NodeKind::constant) return true;
  if (a.data->size() != b.data->size()) return false;
  for (std::size_t at = 0; at < a.data->size(); at += static_cast<std::size_t>(size_of(a.dtype))) {
    const ir::Number x = ir::load_number(&(*a.data)[at], a.dtype);
    const ir::Number y = ir::load_number(&(*b.data)[at], a.dtype);
    if (std::isnan(x.real) && std::isnan(y.real)) continue;
    if (x.integer != y.integer || x.real != y.real ||
        std::signbit(x.real) != std::signbit(y.real)) {
      return false;
    }
  }
  return true;
}

bool same_node(const ir::Node& a, const ir::Node& b) {
  const auto fields = [](const ir::Node& n) {
    return std::tie(n.kind, n.dtype, n.shape, n.operands, n.axes, n.sizes, n.steps, n.name);
  };
  using enum ir::NodeKind;
  return fields(a) == fields(b) && (a.kind != map || a.op == b.op) &&
         (a.kind != reduce || a.reduction == b.reduction) &&
         (a.kind != gather || a.wraps == b.wraps) && (a.kind != guard || a.guard == b.guard) &&
         same_elements(a, b);
}

void check_quantized(const Tensor& tensor, std::string_view file) {
  const std::span<const std::byte> blocks = blocks_of(tensor);
  const auto* begin = reinterpret_cast<const char*>(blocks.data());
  demand(blocks.empty() ||
             (begin >= file.data() && begin + blocks.size() <= file.data() + file.size()),
         "blocks must lie within their file");
  demand(tensor.size() <= 8 * std::ssize(blocks), "an element takes a bit at least");
  demand(tensor.astype(f32).shape() == tensor.shape(), "any blocks must have values");
}

void check_tensor(const Tensor& tensor, std::string_view file) {
  if (!tensor.quantization().empty()) return check_quantized(tensor, file);
  demand(tensor.size() <= std::ssize(file),
         "a tensor can't have more elements than its file bytes");
  demand(tensor.is_contiguous(), "a tensor must be row-major");
  if (tensor.size() == 0) return;
  demand(reinterpret_cast<std::uintptr_t>(tensor.data()) % size_of(tensor.dtype()) == 0,
         "a tensor must be aligned");
  const std::string elements(runtime::bytes_of(tensor));  // A sanitizer sees this read.
  demand(tensor.dtype() != boolean ||
             std::ranges::all_of(elements, [](char c) { return c == 0 || c == 1; }),
         "a bool must be 0 or 1");
}

}  // namespace

std::string difference(const Graph& a, const Graph& b) {
  const ir::Graph& x = *ir::GraphAccess::graph(a);
  const ir::Graph& y = *ir::GraphAccess::graph(b);
  if (x.size() != y.size()) return "the number of nodes";
  for (ir::NodeId id = 0; id < x.size(); ++id) {
    if (!same_node(x[id], y[id])) return cat("node ", id);
    if (x.source_of(id) != y.source_of(id)) return cat("the source of node ", id);
  }
  if (x.inputs != y.inputs || x.weights != y.weights) return "the inputs or the weights";
  const auto output = [](const ir::Output& o) { return std::tie(o.name, o.node, o.guarded); };
  if (!std::ranges::equal(x.outputs, y.outputs, {}, output, output)) return "the outputs";
  const auto requirement_of = [](const ir::Graph& graph) {
    return [&graph](const ir::Requirement& r) {
      return std::tie(r.left, r.right, r.equal, r.what,
                      graph.sources[static_cast<std::size_t>(r.source)]);
    };
  };
  const bool same =
      std::ranges::equal(x.requirements, y.requirements, {}, requirement_of(x), requirement_of(y));
  return same ? "" : "the requirements";
}

bool check_text(std::string_view bytes) {
  const std::optional graph = attempt([&] { return Graph::parse(bytes, file_name()); }, "given:");
  if (!graph) return false;
  ir::verify(*ir::GraphAccess::graph(*graph), "parsing");
  const std::string text = graph->to_text();
  const Graph again = Graph::parse(text, "printed");
  const std::string differs = difference(*graph, again);
  demand(differs.empty(), "a printed graph must read back, but differs in " + differs, text);
  demand(again.to_text() == text, "a graph must print the same again", text);
  return true;
}

bool check_size(std::string_view bytes) {
  const std::optional size = attempt([&] { return Size(std::string(bytes)); }, "");
  if (size) demand(Size(size->to_string()) == *size, "a size must read back", size->to_string());
  return size.has_value();
}

bool check_npy(std::string_view bytes) {
  const auto read = [&](std::optional<DType> wanted) {
    return attempt([&] { return runtime::read_npy(bytes, file_name(), wanted); }, "given: ");
  };
  const std::optional<Tensor> natural = read({});
  if (natural) check_tensor(*natural, bytes);
  for (const DType wanted : {f32, f16, bf16, i32, i64, boolean}) {
    const std::optional<Tensor> tensor = read(wanted);
    if (!tensor) continue;
    check_tensor(*tensor, bytes);
    demand(tensor->dtype() == wanted, "a tensor must have the type that was asked for");
    if (!natural) continue;
    demand(tensor->shape() == natural->shape(), "the shape must not depend on the type");
    demand(is_float(wanted) || tensor->to_integers() == natural->to_integers(),
           "no conversion may change an integer");
  }
  return natural.has_value();
}

bool check_safetensors(std::string_view bytes) {
  const std::optional tensors =
      attempt([&] { return runtime::read_safetensors({bytes, {}}, file_name()); }, "given: ");
  if (!tensors) return false;
  for (const auto& [name, tensor] : *tensors) check_tensor(tensor, bytes);
  return true;
}

bool check_gguf(std::string_view bytes) {
  const std::optional file =
      attempt([&] { return runtime::read_gguf({bytes, {}}, file_name()); }, "given: ");
  if (!file) return false;
  for (const auto& [name, tensor] : file->tensors) {
    check_tensor(tensor, bytes);
    demand(!file->unsupported.contains(name), "a tensor is either loaded or left out");
  }
  return true;
}

}  // namespace andon::test
