// Compiling a graph, and calling the result.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "andon/graph.hpp"
#include "andon/guard.hpp"
#include "andon/options.hpp"
#include "andon/tensor.hpp"

namespace andon {

struct Target;
namespace engine {
class Engine;
struct ExecutableAccess;
}  // namespace engine

/// The outputs of one call, in the graph's order.
class Outputs {
 public:
  using Entries = std::vector<std::pair<std::string, Tensor>>;
  explicit Outputs(Entries entries) : entries_(std::move(entries)) {}
  /// An error when the graph has no such output.
  Tensor operator[](std::string_view name) const;
  std::size_t size() const { return entries_.size(); }
  Entries::const_iterator begin() const { return entries_.begin(); }
  Entries::const_iterator end() const { return entries_.end(); }

 private:
  Entries entries_;
};

/// The least and the greatest value of each named size, both included.
using SizeRanges = std::map<std::string, std::pair<std::int64_t, std::int64_t>, std::less<>>;

/// A compiled graph. Many threads may call it at once. Copies share the code.
class Executable {
 public:
  /// Runs the graph. Results go into `outputs` where it names them, else into new tensors, which
  /// are on the device when an input is and on the host otherwise.
  Outputs operator()(const TensorMap& inputs, const TensorMap& outputs = {}) const;
  /// The same by position, in the order of `inputs()` and `outputs()`. An output that is not
  /// defined is allocated. When all are given, a repeated call allocates nothing.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs) const;
  /// The same, with this call's values of named sizes, such as a position in a cache, which no
  /// input's shape gives. They take the place of those in `Options::sizes`.
  Outputs operator()(const TensorMap& inputs, const TensorMap& outputs,
                     const SizeValues& sizes) const;
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
           const SizeValues& sizes) const;

  /// Builds and loads what calls with row-major tensors need at any sizes in these ranges, so that
  /// none of them stalls. Every named size needs a range, unless the options or a weight give its
  /// value. Combinations that the graph refuses are skipped.
  void prepare(const SizeRanges& ranges) const;

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  /// The inputs that a call changes in place. A call that throws leaves them as they were.
  const std::vector<Port>& updates() const;
  /// "cpu", "vulkan:N" or "reference".
  const std::string& device() const;
  const Target& target() const;
  /// The guard reports that GuardAction::log has collected so far.
  std::vector<GuardReport> reports() const;

 private:
  friend struct engine::ExecutableAccess;
  Executable() = default;
  std::shared_ptr<engine::Engine> engine_;
};

/// Compiles the graph as it stands now. Kernels that depend on named sizes are built by the first
/// call that needs them. `weights` are held, not copied, and must not change afterwards.
Executable compile(const Graph& graph, const Options& options = {}, const TensorMap& weights = {});
/// The same for a Target of the caller's own, such as the device's with a limit lowered.
Executable compile(const Graph& graph, const Target& target, const Options& options = {},
                   const TensorMap& weights = {});

/// Counts for the whole process.
struct Statistics {
  std::int64_t kernels_compiled = 0;  ///< Kernels found in a cache are not counted.
  std::int64_t diagnoses = 0;         ///< Searches for the origin of a tripped guard.
};
Statistics statistics();

}  // namespace andon
