// Probes: kernels that the diagnosis compiles to search more elements than it can interpret.
//
// A probe is a small graph of its own. It recomputes one value from those that an interpreter has
// bound, and reduces it as it goes, so it costs about as much as the kernel that it looks into. Its
// answer is only a position, which the caller checks with the interpreter.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "andon/executable.hpp"
#include "engine/guards/elements/element_interpreter.hpp"

namespace andon::engine::guards {

/// Fewer elements than this take a few milliseconds to interpret, which is less than compiling.
inline constexpr std::int64_t kLongRow = std::int64_t{1} << 14;

/// How many terms a row of a reduction, a scan or a product has.
std::int64_t row_length(const SizedGraph& sized_graph, ir::NodeId id);
/// Whether `id` is a float reduction, scan or product whose rows are so long and so few that a
/// probe of them all is quicker than interpreting one.
bool has_long_rows(const SizedGraph& sized_graph, ir::NodeId id);

/// One executable's most recently used probes. Thread-safe.
class ProbeCache {
 public:
  explicit ProbeCache(const Options& options)
      : options_{.device = options.device,
                 .target = options.target,
                 .guard = GuardMode::off,
                 .threads = options.threads} {}

  /// The probe called `key`. If it is new, `build` gives its graph, which is compiled for the
  /// executable's device, or for the reference device without `has_kernels`.
  Executable find(const std::string& key, bool has_kernels, const std::function<Graph()>& build);

 private:
  Options options_;
  std::mutex mutex_;
  std::list<std::pair<std::string, Executable>> recent_;  // The latest is first.
};

/// Each search gives nothing if there is no such element, or if the probe could not run.
class Probe {
 public:
  Probe(ProbeCache& cache, const ElementInterpreter& interpreter, bool has_kernels)
      : cache_(cache), interpreter_(interpreter), has_kernels_(has_kernels) {}

  /// The position of the first element of `id` that is NaN, or that fails one of `checks` once it
  /// is rounded to its type.
  std::optional<std::int64_t> first_element(ir::NodeId id, std::uint8_t checks) const;
  /// The number of the first term that is NaN, or that fails `check`, in the row of `element`,
  /// which belongs to a reduction, a scan or a product.
  std::optional<std::int64_t> first_term(Element element, ir::Check check) const;

  struct Totals {
    double sum = 0;
    double magnitude = 0;      ///< The sum of the terms' magnitudes.
    std::int64_t largest = 0;  ///< The number of the first term of the greatest magnitude.
  };
  /// Adds up the finite terms of `element`, beyond the range of f32.
  std::optional<Totals> totals(Element element) const;

 private:
  /// What a probe reduces: the elements of a node, or the terms of its rows.
  enum class Subject : std::uint8_t { elements, terms };
  enum class Question : std::uint8_t { first_nan, totals };

  std::optional<std::int64_t> first(Subject subject, Element element, ir::Check check) const;
  /// The probe's outputs, on the host, with one element for each row. Empty if it could not run.
  std::vector<Tensor> run(Subject subject, Question question, ir::NodeId id, double addend) const;

  ProbeCache& cache_;
  const ElementInterpreter& interpreter_;
  bool has_kernels_;
};

}  // namespace andon::engine::guards
