#include "engine/bind.hpp"

#include <algorithm>

#include "ir/types/size_algebra.hpp"
#include "runtime/device_memory.hpp"
#include "runtime/devices.hpp"
#include "support/strings.hpp"

namespace andon::engine {
namespace {

using runtime::DeviceId;
using runtime::TensorAccess;

struct Bound {
  const ir::Node& node;
  const Tensor& tensor;

  std::string text() const {
    return cat(primitive_name(node), " '", node.name, "' has the shape ", tensor.shape());
  }
};

class Binder {
 public:
  explicit Binder(SizeValues given) : values_(std::move(given)) {}

  void bind(const Bound& port) {
    for (int axis = 0; axis < port.node.rank(); ++axis) {
      const auto shifted = ir::as_shifted_name(port.node.shape[axis]);
      if (!shifted) continue;
      const auto& [name, shift] = *shifted;
      const std::int64_t value = (Size(port.tensor.shape()[axis]) - shift).value();
      if (value < 0) {
        fail(ErrorKind::input, port.text(), ", which would make '", name, "' negative in ",
             port.node.shape);
      }
      const auto [known, is_new] = values_.emplace(name, value);
      if (is_new) origins_.emplace(name, port);
      if (known->second != value) {
        const auto origin = origins_.find(name);
        fail(ErrorKind::input, "the size '", name, "' is both ", known->second, " and ", value,
             ": ", origin == origins_.end() ? "the first was given" : origin->second.text(),
             ", and ", port.text());
      }
    }
  }

  void check(const Bound& port) const {
    for (int axis = 0; axis < port.node.rank(); ++axis) {
      const Size& size = port.node.shape[axis];
      if (size.evaluate(values_) == port.tensor.shape()[axis]) continue;
      fail(ErrorKind::input, port.text(), ", and the graph declares ", port.node.shape,
           size.is_constant() ? "" : cat(", where ", size, " is ", size.evaluate(values_)));
    }
  }

  SizeValues& values() { return values_; }

 private:
  SizeValues values_;
  std::map<std::string, Bound> origins_;
};

}  // namespace

void check_tensor(std::string_view what, const Port& port, const Tensor& tensor, int device) {
  if (!tensor.defined()) fail(ErrorKind::input, what, " '", port.name, "' is an empty Tensor");
  bool fits = tensor.dtype() == port.dtype && tensor.shape().size() == port.shape.size();
  for (std::size_t i = 0; fits && i < port.shape.size(); ++i) {
    fits = !port.shape[i].is_constant() || port.shape[i].value() == tensor.shape()[i];
  }
  if (!fits) {
    fail(ErrorKind::input, what, " '", port.name, "' is ", tensor.dtype(), tensor.shape(),
         ", and the graph declares ", port.dtype, port.shape);
  }
  if (!tensor.on_host() && TensorAccess::memory(tensor)->device() != device) {
    fail(ErrorKind::input, what, " '", port.name, "' is on ", tensor.device(),
         ", and the graph runs on ",
         device < 0 ? "the host" : DeviceId{Backend::vulkan, device}.name());
  }
}

SizeValues bind_sizes(const ir::Graph& graph, std::span<const Tensor> inputs,
                      std::span<const Tensor> weights, const SizeValues& given) {
  std::vector<Bound> ports;
  for (std::size_t i = 0; i < weights.size(); ++i)
    ports.push_back({graph[graph.weights[i]], weights[i]});
  for (std::size_t i = 0; i < inputs.size(); ++i)
    ports.push_back({graph[graph.inputs[i]], inputs[i]});
  Binder binder(given);
  for (const Bound& port : ports) binder.bind(port);
  if (inputs.size() < graph.inputs.size()) return std::move(binder.values());
  try {
    for (const Bound& port : ports) binder.check(port);
    ir::check_sizes(graph, binder.values());
  } catch (const Error&) {
    const std::string name = unbound_name(graph, binder.values());
    if (name.empty()) throw;
    fail(ErrorKind::input, "no input has a dimension that is '", name, "' or '", name,
         " + constant', so give that size a value (Options::sizes, or --size)");
  }
  return std::move(binder.values());
}

std::set<std::string> size_names(const ir::Graph& graph) {
  std::set<std::string> names;
  const auto note = [&](const Size& size) {
    for (std::string& name : size.names()) names.insert(std::move(name));
  };
  for (const ir::Node& node : graph.nodes) {
    std::ranges::for_each(node.shape, note);
    std::ranges::for_each(node.sizes, note);
  }
  for (const ir::Requirement& requirement : graph.requirements) {
    note(requirement.left);
    note(requirement.right);
  }
  return names;
}

void check_given_sizes(const ir::Graph& graph, const SizeValues& given) {
  if (given.empty()) return;
  const std::set<std::string> names = size_names(graph);
  for (const auto& [name, value] : given) {
    if (!names.contains(name)) {
      const std::vector<std::string_view> choices(names.begin(), names.end());
      fail(ErrorKind::input, "the graph has no size named '", name, "'", suggestion(name, choices));
    }
    if (value < 0) fail(ErrorKind::input, "the size '", name, "' is negative: ", value);
  }
}

std::string unbound_name(const ir::Graph& graph, const SizeValues& sizes) {
  for (const std::string& name : size_names(graph)) {
    if (!sizes.contains(name)) return name;
  }
  return {};
}

bool is_aligned(const Tensor& tensor) {
  constexpr int kAlignment = 16;
  return tensor.on_host() || TensorAccess::address(tensor) % kAlignment == 0;
}

codegen::Layout layout_of(const Tensor& tensor, int port, SizeValues& sizes) {
  using codegen::StrideClass;
  codegen::Layout layout{.aligned = is_aligned(tensor)};
  if (tensor.is_contiguous()) return layout;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const std::int64_t stride = tensor.strides()[axis];
    if (stride == 0 || stride == 1) {
      layout.strides.push_back(stride == 0 ? StrideClass::zero : StrideClass::one);
    } else {
      layout.strides.push_back(StrideClass::other);
      sizes[codegen::stride_name(port, axis)] = tensor.shape()[axis] == 1 ? 0 : stride;
    }
  }
  return layout;
}

}  // namespace andon::engine
