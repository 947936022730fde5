#include "engine/prepare.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "support/interrupt.hpp"

namespace andon::engine {
namespace {

/// As many points as this take about a tenth of a second to visit.
constexpr auto kMostPoints = static_cast<std::int64_t>(kMostPreparedLengths);

/// About `count` values from `low` to `high`, and all of them if there are no more. Schedules
/// change at round numbers, so these are the numbers with the fewest significant bits.
Dims spread_values(std::int64_t low, std::int64_t high, std::int64_t count) {
  Dims values{low};
  if (high > low && count > 1) values.push_back(high);
  for (int bits = 1; bits < 64 && count > 2; ++bits) {
    Dims finer{low};
    while (finer.back() < high && std::ssize(finer) <= count) {
      const std::int64_t at = finer.back();
      const int width = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(at)));
      const std::int64_t step =
          high - low < count ? 1 : std::int64_t{1} << std::max(width - bits, 0);
      finer.push_back(at + std::min(step - at % step, high - at));
    }
    if (std::ssize(finer) > count) break;
    values = std::move(finer);
    if (high - low < count) break;
  }
  return values;
}

class RangeWalk {
 public:
  RangeWalk(const SizeRanges& ranges, const SizeVisitor& visit) : visit_(visit) {
    for (const auto& [name, range] : ranges) {
      std::int64_t& value = point_[name] = range.first;
      if (range.first < range.second) axes_.push_back({&value, range.first, range.second});
    }
    // The longest range comes last, where the grid is bisected.
    std::ranges::stable_sort(axes_, {}, [](const Axis& axis) { return axis.high - axis.low; });
  }

  void run() {
    if (axes_.empty()) {
      visit();
      return;
    }
    double points = 1;
    for (const Axis& axis : axes_) points *= static_cast<double>(axis.high - axis.low) + 1;
    const bool exhaustive = points <= kMostPoints;
    if (!exhaustive && axes_.size() > 1) walk_edges();

    // Short ranges take all their values, and leave more of the budget to the long ones.
    std::vector<Dims> grid;
    double budget = kMostPoints;
    for (const Axis& axis : axes_) {
      const double share = std::pow(budget, 1.0 / static_cast<double>(axes_.size() - grid.size()));
      grid.push_back(spread_values(axis.low, axis.high,
                                   exhaustive ? kMostPoints : static_cast<std::int64_t>(share)));
      budget /= static_cast<double>(grid.back().size());
    }
    walk_grid(grid, 0);
  }

 private:
  struct Axis {
    std::int64_t* value = nullptr;  ///< In `point_`.
    std::int64_t low = 0;
    std::int64_t high = 0;
  };
  struct Visited {
    std::int64_t value = 0;
    std::optional<std::size_t> module;
  };

  std::optional<std::size_t> visit() {
    check_interrupt();
    return visit_(point_);
  }
  Visited visit_at(const Axis& axis, std::int64_t value) {
    *axis.value = value;
    return {value, visit()};
  }

  void walk_edges() {
    for (const bool at_high_ends : {false, true}) {
      for (const Axis& axis : axes_) {
        for (const Axis& other : axes_) *other.value = at_high_ends ? other.high : other.low;
        walk_line(axis, spread_values(axis.low, axis.high, kMostPoints));
      }
    }
  }

  void walk_grid(const std::vector<Dims>& grid, std::size_t depth) {
    if (depth + 1 == axes_.size()) {
      walk_line(axes_[depth], grid[depth]);
      return;
    }
    for (const std::int64_t value : grid[depth]) {
      *axes_[depth].value = value;
      walk_grid(grid, depth + 1);
    }
  }

  void walk_line(const Axis& axis, const Dims& values) {
    std::optional<Visited> last;
    for (const std::int64_t value : values) {
      const Visited next = visit_at(axis, value);
      if (last) bisect(axis, *last, next);
      last = next;
    }
  }

  void bisect(const Axis& axis, const Visited& low, const Visited& high) {
    if (low.module == high.module || high.value - low.value < 2 || bisections_left_ == 0) return;
    --bisections_left_;
    const Visited middle = visit_at(axis, low.value + (high.value - low.value) / 2);
    bisect(axis, low, middle);
    bisect(axis, middle, high);
  }

  const SizeVisitor& visit_;
  SizeValues point_;
  std::vector<Axis> axes_;  ///< The sizes that have more than one value.
  std::int64_t bisections_left_ = kMostPoints;
};

bool have_equal_grids(const ir::Work& a, const ir::Work& b) {
  const auto* grids = std::get_if<ir::VulkanWork>(&a.work);
  return grids == nullptr ||
         std::ranges::equal(grids->grids, std::get<ir::VulkanWork>(b.work).grids, {},
                            &ir::Grid::groups, &ir::Grid::groups);
}

}  // namespace

void visit_ranges(const SizeRanges& ranges, const SizeVisitor& visit) {
  RangeWalk(ranges, visit).run();
}

ModuleSurvey::ModuleSurvey(ModuleCache& cache) : cache_(cache) {
  selection_.layouts.resize(cache.prepared().inputs.size() + cache.prepared().outputs.size());
}

std::size_t ModuleSurvey::add(const SizeValues& sizes) {
  selection_.sizes = sizes;
  cache_.evaluate(selection_, /*ahead=*/true);
  const Demand& demand = selection_.demand;
  const auto group = std::ranges::find_if(groups_, [&](const Group& known) {
    return known.first.plan == selection_.plan && known.first.demand.has_keys_of(demand);
  });
  const auto number = static_cast<std::size_t>(group - groups_.begin());
  if (group == groups_.end()) {
    if (number < kMostModules) groups_.push_back({selection_, demand.room, demand.classes});
    return number;
  }
  group->room.grow_to(demand.room);
  for (std::size_t i = 0; i < demand.classes.size(); ++i) {
    if (!have_equal_grids(*demand.work[i], *group->first.demand.work[i])) {
      group->resized[i] = demand.classes[i];
    }
  }
  return number;
}

void ModuleSurvey::load(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  for (const Group& group : groups_) {
    check_interrupt();
    const auto module = cache_.reserve(group.first, group.room);
    std::vector<const ir::Work*> resized;
    resized.reserve(group.resized.size());
    for (const auto& scheduled : group.resized) resized.push_back(&scheduled->work);
    // The module may be an older one, whose own grids are neither of these.
    for (const auto& work : {module->capacity.work, group.first.demand.work, resized}) {
      module->loaded->prepare({.inputs = inputs, .outputs = outputs, .work = work});
    }
  }
}

}  // namespace andon::engine
