#include "codegen/vulkan/schedule/ordering/scatter.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>
#include <limits>
#include <numeric>

#include "codegen/vulkan/schedule/access.hpp"
#include "codegen/vulkan/schedule/choices.hpp"
#include "codegen/vulkan/schedule/extents.hpp"
#include "codegen/vulkan/schedule/gpu_traits.hpp"
#include "support/strings.hpp"

namespace andon::codegen::vulkan {
namespace {

class ScatterScheduler final : public Scheduler<ScatterCandidate> {
 public:
  explicit ScatterScheduler(const ScheduleRequest& request)
      : request_(request),
        target_(request.target.gpu),
        kernel_(request.kernel),
        body_(std::get<ir::ScatterBody>(kernel_.body)),
        axes_(kernel_),
        sources_(extent_at(request, axes_.source)),
        store_(first_store()),
        code_(lay_out()),
        sorter_(target_, sort_problem()) {}

  std::vector<ScatterCandidate> candidates() const override {
    std::vector list{cheapest()};
    if (sources_ <= 4 * kMostUnsortedSources) add_if_new(list, {});
    if (sources_ == 0) return list;
    if (can_claim()) add_if_new(list, {.claims = true});
    for (const SortCandidate& sort : sorter_.candidates()) add_if_new(list, {sort});
    return list;
  }

  ScatterCandidate cheapest() const override {
    if (sources_ <= kMostUnsortedSources) return {};
    const SortCandidate sort = sorter_.cheapest();
    if (sort.merge != ListMerge::none && can_claim()) return {.claims = true};
    return {sort};
  }

  Schedule realize(const ScatterCandidate& candidate) && override {
    if (candidate.claims) return std::move(*this).realize_claims();
    GpuChoices choices;
    std::int64_t bytes = 0;
    if (candidate.sort) {
      code_.sort = sorter_.code(*candidate.sort);
      bytes = sorter_.add_passes(*candidate.sort, choices);
    }
    const auto add_shader = [&](ScatterShader shader) {
      code_.shaders.push_back(shader);
      return (code_.sort ? code_.sort->shaders() : 0) + static_cast<int>(code_.shaders.size()) - 1;
    };
    const std::int64_t outer = count_before(request_, axes_.source);

    const int update = add_shader(ScatterShader::update);
    if (body_.initial.value != ir::kNoExpr) {
      // It touches nothing that the sort does, so the two may overlap.
      choices.passes.push_back({add_shader(ScatterShader::initial),
                                workgroups(extent_at(request_, axes_.target),
                                           code_.initial_lanes * code_.initial_chunks),
                                /*waits=*/false});
    }
    if (candidate.sort) {
      const int levels = block_levels();
      choices.arguments.insert(choices.arguments.end(),
                               {levels, std::ssize(choices.passes), bytes / kChunkBytes});
      // With a named count of sources, the shader is there whenever some count might need it.
      const bool named = !extent(axes_.source).is_constant();
      const int shader =
          levels > 0 || (adds() && named) ? add_shader(ScatterShader::block_sums) : 0;
      for (int level = 1; level <= levels; ++level) {
        const std::int64_t blocks = sources_ >> (level * ScatterCode::kBlockLog2);
        choices.passes.push_back({shader, workgroups(blocks, code_.lanes)});
        const std::int64_t sum_bytes = value_bytes(kernel_.expr[body_.value.value].type);
        bytes = checked_add(bytes, checked_product(std::array{outer, blocks, sum_bytes}));
      }
    }
    choices.passes.push_back({update, workgroups(sources_, code_.lanes)});

    return std::move(*this).finish(candidate.sort ? "sources sorted by target" : "few sources",
                                   bytes, std::move(choices));
  }

 private:
  /// Up to this many sources, comparing each one's index with all the others beats a sort's pass.
  static constexpr std::int64_t kMostUnsortedSources = 32;
  /// Claims visit every target. With more than this many for each source, sorting those is less
  /// work.
  static constexpr std::int64_t kMostTargetsToClaim = 32;

  bool can_claim() const {
    return !adds() && extent_at(request_, axes_.target) / kMostTargetsToClaim <= sources_;
  }

  /// The workgroups for `length` positions at each outer one.
  std::int64_t workgroups(std::int64_t length, int per_thread) const {
    return ceil_div(checked_mul(count_before(request_, axes_.source), length),
                    std::int64_t{code_.threads} * per_thread);
  }

  Schedule realize_claims() && {
    const std::int64_t targets = extent_at(request_, axes_.target);
    // Each claim is a 32-bit word, and they are cleared four at a time.
    const std::int64_t quads = ceil_div(checked_mul(sort_problem().rows, targets), 4);
    code_.shaders = {ScatterShader::take, ScatterShader::clear_claims, ScatterShader::claim};
    return std::move(*this).finish("targets claimed by their last source", 16 * quads,
                                   {.passes = {{1, ceil_div(quads, code_.threads)},
                                               {2, workgroups(sources_, code_.lanes)},
                                               {0, workgroups(targets, code_.lanes)}}});
  }

  Schedule finish(std::string method, std::int64_t bytes, GpuChoices choices) && {
    const std::int64_t lanes = code_.lanes;
    const Tiling tiling{{1, lanes * code_.threads, 1},
                        {1, lanes * std::min(code_.threads, target_.subgroup_size), 1},
                        {1, lanes, 1}};
    choices.code = std::move(code_);
    return make_schedule(request_, std::move(method), tiling, bytes, std::move(choices));
  }

  const ir::Dim& extent(int axis) const { return kernel_.extents[static_cast<std::size_t>(axis)]; }
  bool adds() const { return body_.current.value != ir::kNoExpr; }

  /// Blocks are summed until no more than two blocks' worth of them are left.
  int block_levels() const {
    int levels = 0;
    while (adds() &&
           sources_ >> (levels * ScatterCode::kBlockLog2) > 2 << ScatterCode::kBlockLog2) {
      ++levels;
    }
    return levels;
  }

  ir::ExprId first_store() const {
    const auto found = std::ranges::find(body_.store.effects, ir::Form::store,
                                         [&](ir::ExprId id) { return kernel_.expr[id].form; });
    return found == body_.store.effects.end() ? ir::kNoExpr : *found;
  }

  /// How far apart the targets lie along an axis. A named stride counts as longer than any other.
  std::int64_t distance(int axis) const {
    constexpr std::int64_t kFar = std::numeric_limits<std::int64_t>::max();
    if (store_ == ir::kNoExpr || extent(axis).is(1)) return kFar;
    const ir::Dim& stride = kernel_.access(store_).strides[static_cast<std::size_t>(axis)];
    return stride.is_constant() && !stride.is(0) ? std::abs(stride.value) : kFar;
  }

  /// The longest run along an axis that one access stores, and that divides the axis.
  int lanes_along(int axis) const {
    if (distance(axis) != 1) return 1;
    return static_cast<int>(
        std::gcd<std::int64_t>(store_run(kernel_, body_.store, axis), extent(axis).value));
  }

  ScatterCode lay_out() const {
    const bool compact = wants_compact_code(target_);
    ScatterCode code{.threads = std::min(target_.unit.default_threads, largest_workgroup(target_)),
                     .loads = compact ? 2 : 8};
    const std::vector<ir::ExprId> index = ir::needed(kernel_.expr, body_.index);
    const auto is_row_axis = [&](int axis) {
      return std::ranges::any_of(
          index, [&](ir::ExprId id) { return kernel_.expr[id].varies_along(axis); });
    };
    std::vector<int>& by_distance = code.initial_axes;
    for (int axis = 0; axis < axes_.source; ++axis) by_distance.push_back(axis);
    by_distance.push_back(axes_.target);
    std::ranges::stable_sort(by_distance, std::greater(), [&](int axis) { return distance(axis); });
    code.initial_lanes = lanes_along(by_distance.back());
    code.initial_chunks = compact || code.initial_lanes >= 4 ? 1 : 4;

    for (const int axis : by_distance) {
      if (axis == axes_.target) {
        code.inner_axes = 0;
        continue;
      }
      code.outer_axes.push_back(axis);
      if (is_row_axis(axis)) code.row_axes.push_back(axis);
      code.inner_axes = is_row_axis(axis) ? 0 : code.inner_axes + 1;
    }
    if (code.inner_axes > 0) code.lanes = code.initial_lanes;
    return code;
  }

  SortProblem sort_problem() const {
    std::int64_t rows = 1;
    for (const int axis : code_.row_axes) rows = checked_mul(rows, extent_at(request_, axis));
    return {rows, sources_, sources_, request_.wide_offsets ? 8 : 4, /*keeps_lists=*/true};
  }

  const ScheduleRequest& request_;
  const GpuTarget& target_;
  const ir::Kernel& kernel_;
  const ir::ScatterBody& body_;
  ir::SourceTargetAxes axes_;
  std::int64_t sources_;
  ir::ExprId store_;  ///< The store whose layout decides the order of the threads.
  ScatterCode code_;  ///< What all candidates share: everything but the sort and the shaders.
  SortPlanner sorter_;
};

}  // namespace

std::unique_ptr<Scheduler<ScatterCandidate>> scatter_scheduler(const ScheduleRequest& request) {
  return std::make_unique<ScatterScheduler>(request);
}

}  // namespace andon::codegen::vulkan
