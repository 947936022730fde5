#include "runtime/vulkan/hardware/long_calls.hpp"

#include <algorithm>

#include "support/checked.hpp"

namespace andon::runtime::vulkan {
namespace {

double clocks_of(const std::variant<ir::CpuWork, ir::VulkanWork>& work) {
  const auto& own = std::get<ir::VulkanWork>(work);
  return own.clocks * static_cast<double>(own.grids.size());
}

/// It is no larger than `whole` along any axis, so it keeps within the device's limits.
ir::Grid piece_of(const ir::Grid& whole, std::int64_t first, std::int64_t count) {
  const std::int64_t x = std::min<std::int64_t>(count, whole.groups[0]);
  const std::int64_t y = std::min<std::int64_t>(ceil_div(count, x), whole.groups[1]);
  ir::Grid piece = whole;
  piece.waits = whole.waits && first == whole.first;
  piece.groups = {static_cast<std::uint32_t>(x), static_cast<std::uint32_t>(y),
                  static_cast<std::uint32_t>(ceil_div(count, x * y))};
  piece.first = first;
  piece.end = first + count;
  return piece;
}

}  // namespace

CallSplitter::CallSplitter(const ir::Module& module, std::int64_t most_clocks)
    : module_(module), most_clocks_(static_cast<double>(most_clocks)) {
  for (const ir::Dispatch& dispatch : module.dispatches) {
    own_clocks_ += clocks_of(dispatch.work);
    if (dispatch.size_class < 0) {
      fixed_clocks_ += clocks_of(dispatch.work);
      continue;
    }
    if (dispatch.size_class >= std::ssize(class_members_)) {
      class_members_.resize(dispatch.size_class + 1);
    }
    ++class_members_[dispatch.size_class];
  }
}

bool CallSplitter::is_long(std::span<const ir::Work* const> work) const {
  if (most_clocks_ <= 0) return false;
  if (work.empty()) return own_clocks_ > most_clocks_;
  double clocks = fixed_clocks_;
  for (std::size_t i = 0; i < class_members_.size(); ++i) {
    if (class_members_[i] > 0) clocks += class_members_[i] * clocks_of(work[i]->work);
  }
  return clocks > most_clocks_;
}

Submissions CallSplitter::split(std::span<const ir::Work* const> work) const {
  Submissions submissions(1);
  double room = most_clocks_;
  for (std::size_t number = 0; number < module_.dispatches.size(); ++number) {
    const ir::Dispatch& dispatch = module_.dispatches[number];
    const bool own = work.empty() || dispatch.size_class < 0;
    const auto& [grids, clocks] =
        std::get<ir::VulkanWork>(own ? dispatch.work : work[dispatch.size_class]->work);
    for (const ir::Grid& grid : grids) {
      // Pieces are equal, so that none is too small to fill the device.
      const std::int64_t workgroups = grid.end - grid.first;
      const double most = static_cast<double>(workgroups) * std::min(most_clocks_ / clocks, 1.0);
      const std::int64_t pieces =
          ceil_div(workgroups, std::max<std::int64_t>(static_cast<std::int64_t>(most), 1));
      for (std::int64_t piece = 0, first = grid.first; piece < pieces; ++piece) {
        const std::int64_t count = ceil_div(grid.end - first, pieces - piece);
        const double needed = clocks * static_cast<double>(count) / static_cast<double>(workgroups);
        if (needed > room && !submissions.back().empty()) {
          submissions.emplace_back();
          room = most_clocks_;
        }
        submissions.back().push_back({number, piece_of(grid, first, count)});
        room -= needed;
        first += count;
      }
    }
  }
  return submissions;
}

}  // namespace andon::runtime::vulkan
