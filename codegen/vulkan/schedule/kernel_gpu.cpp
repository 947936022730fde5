#include "codegen/vulkan/schedule/kernel_gpu.hpp"

#include <algorithm>
#include <cstdlib>
#include <tuple>
#include <vector>

#include "codegen/vulkan/schedule/extents.hpp"
#include "codegen/vulkan/schedule/gpu_traits.hpp"
#include "support/match.hpp"

namespace andon::codegen::vulkan {
namespace {

bool offers_a_choice(const GpuTarget& target) {
  return target.pins_subgroup_size && target.subgroup_sizes.size() > 1 &&
         std::ranges::count(target.subgroup_sizes, target.subgroup_size, &SubgroupSize::size) > 0;
}

std::vector<SubgroupSize> offered_sizes(const GpuTarget& target) {
  if (offers_a_choice(target)) return target.subgroup_sizes;
  return {{target.subgroup_size, thread_registers(target), target.max_workgroup_threads}};
}

/// Tiles grow with the registers. Among equals, they were tuned for subgroups of 32.
SubgroupSize size_for_tiles(const std::vector<SubgroupSize>& sizes) {
  return std::ranges::max(sizes, {}, [](const SubgroupSize& each) {
    return std::tuple(each.registers, -std::abs(each.size - 32));
  });
}

/// Wide subgroups keep more loads in flight, and shuffles reach further in them.
SubgroupSize size_for_streaming(const std::vector<SubgroupSize>& sizes) {
  return std::ranges::max(sizes, {}, [](const SubgroupSize& each) {
    return std::tuple(std::min(each.registers, kFewRegisters), each.size);
  });
}

/// Whether the kernel keeps tiles of sums in registers. The others are bound by memory.
bool is_tiled(const ScheduleRequest& request) {
  constexpr std::int64_t kFewQueries = 8;
  return match(
      request.kernel.body, [](const ir::MatmulBody&) { return true; },
      [&](const ir::AttentionBody& body) {
        return !body.is_softmax() ||
               extent_at(request, ir::AttentionAxes(request.kernel).query) > kFewQueries;
      },
      [](const ir::MapBody&) { return false; }, [](const ir::ReduceBody&) { return false; },
      [](const ir::ScanBody&) { return false; }, [](const ir::MatvecBody&) { return false; },
      [](const ir::ScatterBody&) { return false; }, [](const ir::SortBody&) { return false; });
}

/// The shares in the order in which a kernel that spills tries them: smaller budgets, then the size
/// with the most registers, then no matrix units.
std::vector<GpuShare> shares_to_try(const GpuTarget& target, bool tiled) {
  const std::vector<SubgroupSize> sizes = offered_sizes(target);
  const SubgroupSize roomiest = size_for_tiles(sizes);
  std::vector<GpuShare> shares;
  const auto add_budgets = [&](SubgroupSize subgroup, bool matrices) {
    shares.push_back({subgroup, matrices});
    for (const int budget : {kEnoughRegisters, kFewRegisters, kFewestRegisters}) {
      if (budget >= subgroup.registers) continue;
      subgroup.registers = budget;
      shares.push_back({subgroup, matrices});
    }
  };
  // The self-test has tried the matrix units only at the size that tiled products take.
  const bool matrices = !target.emulates_matrices && !target.matrix_shapes.empty();
  const SubgroupSize first = tiled ? roomiest : size_for_streaming(sizes);
  add_budgets(first, matrices && first == roomiest);
  if (first.registers < roomiest.registers) add_budgets(roomiest, matrices);
  if (shares.back().matrices) {
    SubgroupSize plain = roomiest;
    plain.registers = std::min(plain.registers, kFewRegisters);
    add_budgets(plain, /*matrices=*/false);
  }
  return shares;
}

bool is_taken_whole(const GpuTarget& target) {
  return !offers_a_choice(target) && !target.emulates_matrices;
}

}  // namespace

std::optional<GpuShare> choose_share(const ScheduleRequest& request) {
  const GpuTarget& target = request.target.gpu;
  if (request.spill_retries == 0 && is_taken_whole(target)) return std::nullopt;
  const std::vector<GpuShare> shares = shares_to_try(target, is_tiled(request));
  return shares[std::min<std::size_t>(request.spill_retries, shares.size() - 1)];
}

std::optional<GpuShare> product_share(const GpuTarget& target) {
  if (is_taken_whole(target)) return std::nullopt;
  return shares_to_try(target, /*tiled=*/true).front();
}

GpuTarget narrowed_to(GpuTarget target, const std::optional<GpuShare>& share) {
  if (!share) return target;
  target.subgroup_size = share->subgroup.size;
  target.subgroup_sizes = {share->subgroup};
  target.max_workgroup_threads =
      std::min(target.max_workgroup_threads, share->subgroup.max_workgroup_threads);
  target.emulates_matrices = false;
  if (!share->matrices) {
    target.matrix_shapes.clear();
    target.matrix2 = false;
  }
  return target;
}

}  // namespace andon::codegen::vulkan
