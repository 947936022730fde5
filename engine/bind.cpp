#include "engine/bind.hpp"

#include <algorithm>

#include "ir/types/size_algebra.hpp"
#include "runtime/device_memory.hpp"
#include "runtime/devices.hpp"
#include "runtime/strided.hpp"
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

void check_type_and_shape(std::string_view what, const Port& port, const Tensor& tensor,
                          bool type_fits) {
  bool fits = type_fits && tensor.shape().size() == port.shape.size();
  for (std::size_t i = 0; fits && i < port.shape.size(); ++i) {
    fits = !port.shape[i].is_constant() || port.shape[i].value() == tensor.shape()[i];
  }
  if (fits) return;
  const std::string_view format = tensor.quantization();
  fail(ErrorKind::input, what, " '", port.name, "' is ",
       format.empty() ? to_string(tensor.dtype()) : format, tensor.shape(),
       ", and the graph declares ", port.dtype, port.shape);
}

}  // namespace

void check_weight(const Port& port, const Tensor& tensor, int device) {
  if (tensor.quantization().empty()) {
    check_tensor("weight", port, tensor, device);
  } else {
    check_type_and_shape("weight", port, tensor, is_float(port.dtype));
  }
}

void check_tensor(std::string_view what, const Port& port, const Tensor& tensor, int device) {
  if (!tensor.defined()) fail(ErrorKind::input, what, " '", port.name, "' is an empty Tensor");
  if (TensorAccess::quantization(tensor) != nullptr) {
    fail(ErrorKind::input, what, " '", port.name, "' is ", tensor.quantization(), tensor.shape(),
         ", and only a weight can be quantised");
  }
  check_type_and_shape(what, port, tensor, tensor.dtype() == port.dtype);
  if (!tensor.on_host() && TensorAccess::memory(tensor)->device() != device) {
    fail(ErrorKind::input, what, " '", port.name, "' is on ", tensor.device(),
         ", and the graph runs on ",
         device < 0 ? "the host" : DeviceId{Backend::vulkan, device}.name());
  }
}

void check_distinct_elements(std::string_view what, const Port& port, const Tensor& tensor) {
  if (!runtime::has_distinct_elements(tensor)) {
    fail(ErrorKind::input, what, " '", port.name, "' has the strides ", tensor.strides(),
         ", which put several elements of ", tensor.shape(), " in one place");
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
    fail(
        ErrorKind::input, "no input has a dimension that is '", name, "' or '", name,
        " + constant', so give that size a value (with the call, in Options::sizes, or by --size)");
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

SizeBinder::SizeBinder(const ir::Graph& graph, std::span<const Tensor> weights,
                       const SizeValues& defaults)
    : graph_(graph), weights_(weights), defaults_(defaults), checks_(graph) {
  const auto named_dimensions = [&](const std::vector<ir::NodeId>& ports) {
    std::vector<Dimension> dimensions;
    for (std::size_t port = 0; port < ports.size(); ++port) {
      for (int axis = 0; const Size& size : graph[ports[port]].shape) {
        if (!size.is_constant()) dimensions.push_back({port, axis, size});
        ++axis;
      }
    }
    return dimensions;
  };
  input_dimensions_ = named_dimensions(graph.inputs);
  weight_dimensions_ = named_dimensions(graph.weights);

  Binder binder(defaults);
  for (std::size_t i = 0; i < weights.size(); ++i)
    binder.bind({graph[graph.weights[i]], weights[i]});
  const SizeValues& presets = binder.values();
  for (const std::string& name : size_names(graph)) {
    names_.push_back({name});
    if (const auto found = presets.find(name); found != presets.end()) {
      names_.back().preset = found->second;
    }
  }
  for (const Dimension& dimension : input_dimensions_) {
    const auto shifted = ir::as_shifted_name(dimension.size);
    if (!shifted) continue;
    Name& name = names_[number_of(shifted->first, 0)];
    if (name.origin) continue;
    name.origin = dimension;
    name.shift = shifted->second;
  }
}

std::int64_t SizeBinder::number_of(const std::string& name, std::int64_t value) const {
  const auto found = std::ranges::lower_bound(names_, name, {}, &Name::name);
  if (found == names_.end() || found->name != name || value < 0) {
    check_given_sizes(graph_, {{name, value}});
  }
  return found - names_.begin();
}

bool SizeBinder::agree(std::span<const Dimension> dimensions, std::span<const Tensor> tensors,
                       const SizeValues& sizes) {
  return std::ranges::all_of(dimensions, [&](const Dimension& dimension) {
    return dimension.size.evaluate(sizes) == tensors[dimension.port].shape()[dimension.axis];
  });
}

bool SizeBinder::try_bind(std::span<const Tensor> inputs, const SizeValues& given,
                          SizeValues& sizes) const {
  for (const Name& name : names_) {
    std::optional<std::int64_t> value = name.preset;
    if (const auto found = given.find(name.name); found != given.end()) value = found->second;
    if (!value && name.origin) {
      value = (Size(inputs[name.origin->port].shape()[name.origin->axis]) - name.shift).value();
    }
    if (!value || *value < 0) return false;
    sizes[name.name] = *value;
  }
  return agree(weight_dimensions_, weights_, sizes) && agree(input_dimensions_, inputs, sizes);
}

void SizeBinder::bind(std::span<const Tensor> inputs, const SizeValues& given,
                      SizeValues& sizes) const {
  if (try_bind(inputs, given, sizes)) {
    checks_.check(sizes);
    return;
  }
  // This says what is wrong, unless it is only that a name which nothing reads has no value.
  SizeValues all = given;
  all.insert(defaults_.begin(), defaults_.end());
  for (const Name& name : names_) sizes.erase(name.name);
  sizes.merge(bind_sizes(graph_, inputs, weights_, all));
}

std::optional<SizeValues> SizeBinder::presets() const {
  SizeValues values;
  for (const Name& name : names_) {
    if (!name.preset) return std::nullopt;
    values[name.name] = *name.preset;
  }
  return values;
}

SizeRanges SizeBinder::complete(const SizeRanges& ranges) const {
  for (const auto& [name, range] : ranges) {
    number_of(name, range.first);
    if (range.first > range.second) {
      fail(ErrorKind::input, "prepare: the range of '", name, "', from ", range.first, " to ",
           range.second, ", is empty");
    }
  }
  SizeRanges all = ranges;
  for (const Name& name : names_) {
    if (all.contains(name.name)) continue;
    if (!name.preset) fail(ErrorKind::input, "prepare: the size '", name.name, "' needs a range");
    all[name.name] = {*name.preset, *name.preset};
  }
  return all;
}

bool SizeBinder::accepts(const SizeValues& sizes) const {
  try {
    checks_.check(sizes);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::input) throw;
    return false;
  }
  return agree(weight_dimensions_, weights_, sizes);
}

void update_layout(const Tensor& tensor, int port, codegen::Layout& layout, SizeValues& sizes) {
  using codegen::StrideClass;
  layout.aligned = is_aligned(tensor);
  const bool strided = !tensor.is_contiguous();
  if (strided) layout.strides.resize(tensor.shape().size(), StrideClass::zero);
  for (int axis = 0; axis < std::ssize(layout.strides); ++axis) {
    const std::int64_t stride = strided ? tensor.strides()[axis] : 0;
    StrideClass& kind = layout.strides[axis];
    if (stride == 0 || stride == 1) {
      if (kind == StrideClass::other) sizes.erase(codegen::stride_name(port, axis));
      kind = stride == 0 ? StrideClass::zero : StrideClass::one;
    } else {
      sizes[codegen::stride_name(port, axis)] = tensor.shape()[axis] == 1 ? 0 : stride;
      kind = StrideClass::other;
    }
  }
  if (strided) {
    codegen::find_dense_order(tensor.shape(), tensor.strides(), layout.dense_order);
  } else {
    layout.strides.clear();
    layout.dense_order.clear();
  }
}

}  // namespace andon::engine
