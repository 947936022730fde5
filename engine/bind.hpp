// Checks a call's tensors against a graph's ports, and finds its named sizes and layouts.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "andon/executable.hpp"
#include "codegen/lowering/layout.hpp"
#include "ir/graph/check_sizes.hpp"
#include "ir/graph/graph.hpp"

namespace andon::engine {

/// Checks a tensor's type, rank, constant dimensions and device against its port, which is a
/// declared input, weight or output. `what` says which of those, for the error. `device` is the
/// number of the Vulkan device that runs the graph, or -1 for the host.
void check_tensor(std::string_view what, const Port& port, const Tensor& tensor, int device);
/// The same for a weight. Any float weight also takes a quantised tensor.
void check_weight(const Port& port, const Tensor& tensor, int device);
/// Refuses a tensor that is to be written, if several of its indices name one element in memory.
void check_distinct_elements(std::string_view what, const Port& port, const Tensor& tensor);

/// Returns `given`, plus a value for each named size that a tensor's dimension declares as `name`
/// or `name + constant`. It then checks every dimension and the graph's requirements. If the inputs
/// are left out, the weights bind what they can, and those checks are skipped.
SizeValues bind_sizes(const ir::Graph& graph, std::span<const Tensor> inputs,
                      std::span<const Tensor> weights, const SizeValues& given);

std::set<std::string> size_names(const ir::Graph& graph);
/// Refuses a name that the graph lacks, and a negative value.
void check_given_sizes(const ir::Graph& graph, const SizeValues& given);
/// A name that the graph uses and that `sizes` lacks, or nothing.
std::string unbound_name(const ir::Graph& graph, const SizeValues& sizes);

/// `bind_sizes` for the calls of one executable. It visits only the dimensions that have names in
/// them, and makes each distinct check once. Thread-safe.
class SizeBinder {
 public:
  /// The arguments must outlive this. `defaults` are the options' sizes.
  SizeBinder(const ir::Graph& graph, std::span<const Tensor> weights, const SizeValues& defaults);

  /// A name's position among the graph's. It refuses what `check_given_sizes` does.
  std::int64_t number_of(const std::string& name, std::int64_t value) const;
  /// Sets `sizes` to what `bind_sizes` gives for `given` and the defaults, and allocates nothing if
  /// it holds the last call's. The inputs must have passed `check_tensor`. Any other name in it,
  /// such as a stride's, is left alone.
  void bind(std::span<const Tensor> inputs, const SizeValues& given, SizeValues& sizes) const;

  /// The values that the options and the weights give, if they give every name one.
  std::optional<SizeValues> presets() const;
  /// Checks the ranges, and adds one for each name that the options or a weight give a value.
  SizeRanges complete(const SizeRanges& ranges) const;
  /// Whether a call could have these values of all the named sizes.
  bool accepts(const SizeValues& sizes) const;

 private:
  struct Dimension {
    std::size_t port = 0;
    int axis = 0;
    Size size;
  };
  struct Name {
    std::string name;
    std::optional<std::int64_t> preset{};  ///< From the options, or else from a weight.
    /// The first input's dimension that is the name plus `shift`.
    std::optional<Dimension> origin{};
    std::int64_t shift = 0;
  };
  static bool agree(std::span<const Dimension> dimensions, std::span<const Tensor> tensors,
                    const SizeValues& sizes);
  bool try_bind(std::span<const Tensor> inputs, const SizeValues& given, SizeValues& sizes) const;

  const ir::Graph& graph_;
  std::span<const Tensor> weights_;
  const SizeValues& defaults_;
  std::vector<Name> names_;  ///< Sorted.
  std::vector<Dimension> input_dimensions_;
  std::vector<Dimension> weight_dimensions_;
  ir::DistinctSizeChecks checks_;
};

/// Sets `layout` to that of the tensor at `port`, which counts the inputs and then the outputs.
/// Unless the tensor is row-major, each stride other than 0 or 1 is a named size in `sizes`. Those
/// of the layout that it replaces are removed.
void update_layout(const Tensor& tensor, int port, codegen::Layout& layout, SizeValues& sizes);
/// Whether kernels may treat the tensor as aligned to 16 bytes. CPU kernels accept any address, so
/// this is false only for a tensor on a device.
bool is_aligned(const Tensor& tensor);

}  // namespace andon::engine
