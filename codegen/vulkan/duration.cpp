#include "codegen/vulkan/duration.hpp"

#include <algorithm>
#include <cmath>

#include "codegen/vulkan/schedule/choices.hpp"
#include "support/match.hpp"

namespace andon::codegen::vulkan {
namespace {

/// A kernel is taken to reach this share of a compute unit's peak arithmetic.
constexpr double kShareOfPeak = 0.25;
/// And memory to supply this share of what the cache can.
constexpr double kShareOfCache = 0.125;

struct Effort {
  double multiply_adds = 0;
  double hook_runs = 0;
  double elements = 0;  ///< Those that it reads from memory, or writes there.
};

Effort effort_of(const ir::Kernel& kernel, ir::Parameters parameters) {
  const auto extent = [&](int axis) {
    return static_cast<double>(kernel.extents[static_cast<std::size_t>(axis)].in(parameters));
  };
  const auto before = [&](int end) {
    double count = 1;
    for (int axis = 0; axis < end; ++axis) count *= extent(axis);
    return count;
  };
  const auto over = [&](double positions) {
    return Effort{0, positions, positions * static_cast<double>(kernel.buffers.size())};
  };
  return match(
      kernel.body, [&](const ir::MapBody&) { return over(before(kernel.rank())); },
      [&](const ir::ReduceBody&) { return over(before(kernel.rank())); },
      [&](const ir::ScanBody&) { return over(before(kernel.rank())); },
      [&](const ir::MatmulBody&) {
        const ir::MatmulAxes axes(kernel);
        const double m = extent(axes.m);
        const double n = extent(axes.n);
        const double k = extent(axes.k);
        const double elements = before(axes.m) * (m * k + k * n + m * n);
        return Effort{before(axes.m) * m * n * k, elements, elements};
      },
      [&](const ir::AttentionBody& body) {
        const ir::AttentionAxes axes(kernel);
        const double scores = before(axes.depth);
        const double depths =
            extent(axes.depth) * (body.has_second_product() ? 2 : 1) + extent(axes.value_depth);
        const double rows = before(axes.query) * (extent(axes.query) + extent(axes.key));
        return Effort{scores * depths, scores, rows * depths};
      },
      [&](const ir::MatvecBody& body) {
        double elements = 0;
        for (const ir::MatvecBody::Segment& segment : body.segments) {
          elements +=
              static_cast<double>(segment.columns * std::ssize(segment.products)) * extent(1);
        }
        return Effort{elements, 0, elements};
      },
      [&](const ir::ScatterBody&) {
        const ir::SourceTargetAxes axes(kernel);
        return over(before(axes.source) * (extent(axes.source) + extent(axes.target)));
      },
      [&](const ir::SortBody&) {
        const ir::SourceTargetAxes axes(kernel);
        return over(before(axes.target) * std::log2(extent(axes.source) + 2));
      });
}

bool uses_matrix_units(const GpuChoices& choices) {
  return std::visit(
      [](const auto& code) {
        if constexpr (requires { code.product; }) return code.product.fragment.has_value();
        return false;
      },
      choices.code);
}

}  // namespace

double estimate_clocks(const GpuTarget& target, const ir::Kernel& kernel, const Schedule& schedule,
                       ir::Parameters parameters) {
  const ComputeUnit& unit = target.unit;
  const Effort effort = effort_of(kernel, parameters);
  const int product_rate =
      uses_matrix_units(*schedule.gpu) ? unit.matrix_multiply_adds : unit.plain_multiply_adds;
  const double arithmetic = effort.multiply_adds / product_rate +
                            effort.hook_runs * kernel.expr.size() / unit.plain_multiply_adds;
  const double memory = effort.elements * size_of(f32) / unit.cache_bytes;
  return std::max(arithmetic / kShareOfPeak, memory / kShareOfCache) /
         std::max(target.compute_units, 1);
}

}  // namespace andon::codegen::vulkan
