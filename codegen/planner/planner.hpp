// The planner's entry points. Each is a pure function.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "andon/options.hpp"
#include "codegen/planner/schedule.hpp"
#include "ir/plan.hpp"

namespace andon::planner {

using PassObserver = std::function<void(std::string_view pass, const ir::Graph& result)>;

/// Runs the passes from Graph to Graph: precision, simplification and guards.
ir::Graph prepare_graph(const ir::Graph& graph, const Options& options,
                        const PassObserver& observer = {});

enum class StrideClass : std::uint8_t { zero, one, other };

/// What a plan assumes of an input's or an output's memory.
struct Layout {
  /// Empty for row-major. Otherwise each stride of class `other` is the size `stride_name`.
  std::vector<StrideClass> strides{};
  bool aligned = true;
  bool operator==(const Layout&) const = default;
};
/// `port` counts the inputs, then the outputs.
std::string stride_name(int port, int axis);

/// Cuts a prepared graph into kernels. `layouts` has the inputs' and then the outputs', or is empty
/// when all are row-major and aligned.
ir::Plan make_plan(ir::Graph prepared, const std::vector<Layout>& layouts = {});

struct SizedStep {
  std::vector<std::int64_t> parameters;
  bool skipped = false;  ///< It has nothing to do at these sizes, and no schedule.
  Schedule schedule;
  std::int64_t workspace_offset = 0;  ///< In the arena.
};

struct SizedBuffer {
  Dims shape;
  Dims strides;
  std::int64_t bytes = 0;   ///< Of its elements.
  std::int64_t offset = 0;  ///< In the arena, for scratch; a multiple of 256.
};

/// A plan at concrete sizes on one Target: tiles chosen and buffers placed.
struct SizedPlan {
  std::shared_ptr<const ir::Plan> plan;
  SizeValues sizes;
  int threads = 1;
  std::vector<SizedStep> steps;      ///< One for each of the plan's.
  std::vector<SizedBuffer> buffers;  ///< Likewise.
  /// The arena. Buffers and workspaces whose lifetimes don't meet share its memory.
  std::int64_t scratch_bytes = 0;
};

struct Sizing {
  SizeValues sizes;
  int threads = 1;
  std::optional<Tiling> tiling{};
  bool keep_scratch = false;  ///< No memory is reused, so that every result outlives the run.
};

SizedPlan size_plan(std::shared_ptr<const ir::Plan> plan, const Target& target,
                    const Sizing& sizing);

/// Checks a graph's requirements, shapes and slices at these sizes; what fails is an input error.
void check_sizes(const ir::Graph& graph, const SizeValues& sizes);

}  // namespace andon::planner
