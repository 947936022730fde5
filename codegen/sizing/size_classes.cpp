#include "codegen/sizing/size_classes.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "codegen/backend.hpp"
#include "ir/types/size_algebra.hpp"
#include "support/checked.hpp"
#include "support/fields.hpp"
#include "support/match.hpp"

namespace andon::codegen {
namespace {

/// Numbers items by a tag and a list of sizes, in the order in which they first appear.
template <typename Tag>
class Classifier {
 public:
  int class_of(int item, const Tag& tag, const Shape& sizes) {
    if (std::ranges::all_of(sizes, &Size::is_constant)) return -1;
    const auto [at, is_new] =
        numbers_[tag].try_emplace(sizes, static_cast<int>(first_items.size()));
    if (is_new) first_items.push_back(item);
    return at->second;
  }

  std::vector<int> first_items;

 private:
  struct Less {
    bool operator()(const Shape& a, const Shape& b) const {
      return std::ranges::lexicographical_compare(
          a, b, [](const Size& x, const Size& y) { return ir::compare(x, y) < 0; });
    }
  };
  std::map<Tag, std::map<Shape, int, Less>> numbers_;
};

/// Appends the part of a dispatch's work that is fixed once its module is loaded.
void append_fixed_work(std::string& key, const ir::Dispatch& dispatch) {
  match(
      dispatch.work, [&](const ir::CpuWork& work) { append_key(key, work.packing); },
      [&](const ir::VulkanWork& work) {
        for (const ir::Grid& grid : work.grids) {
          key += key_of(grid.shader, grid.pass, grid.waits, grid.is_resizable());
          if (!grid.is_resizable()) append_key(key, grid);
        }
      });
}

void grow_parts(std::vector<std::int64_t>& parts, const std::vector<std::int64_t>& needed) {
  // Small parts double. Large ones grow by a quarter, since their memory matters.
  constexpr std::int64_t kSmall = 1 << 20;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (parts[i] >= needed[i]) continue;
    parts[i] = checked_add(needed[i], std::min(needed[i], std::max(needed[i] / 4, kSmall)));
  }
}

}  // namespace

SizeClasses::SizeClasses(const ir::Plan& plan) {
  Classifier<const ir::Kernel*> by_kernel;
  for (int i = 0; const ir::Step& step : plan.steps) {
    of_step.push_back(by_kernel.class_of(i++, step.kernel.get(), step.parameters));
  }
  steps = std::move(by_kernel.first_items);

  Classifier<std::pair<DType, bool>> by_type;
  for (int i = 0; const ir::Buffer& buffer : plan.buffers) {
    const ir::Node& node = plan.graph[buffer.node];
    const bool is_scratch = buffer.kind == ir::BufferKind::scratch;
    Shape sizes = node.shape;
    // Padded rows take more room.
    if (is_scratch) sizes.insert(sizes.end(), buffer.strides.begin(), buffer.strides.end());
    of_buffer.push_back(by_type.class_of(i++, {node.dtype, is_scratch}, sizes));
  }
  buffers = std::move(by_type.first_items);
}

ClassWork class_work(const ir::Kernel& kernel, ir::Parameters parameters, const Target& target,
                     const Sizing& sizing) {
  const std::optional<Schedule> schedule = schedule_step(kernel, parameters, target, sizing);
  if (!schedule) return {};
  ir::Dispatch dispatch;
  backend_for(target).describe_dispatch(target, kernel, *schedule, parameters, dispatch);
  std::string key = key_of(schedule->variant, schedule->wide_offsets, dispatch.arguments.size());
  append_fixed_work(key, dispatch);
  return {std::move(key),
          schedule->workspace_bytes,
          {std::move(dispatch.arguments), std::move(dispatch.work)}};
}

bool Room::holds(const Room& needed) const {
  return std::ranges::equal(workspaces, needed.workspaces, std::greater_equal()) &&
         std::ranges::equal(buffers, needed.buffers, std::greater_equal());
}

void Room::grow_to(const Room& needed) {
  grow_parts(workspaces, needed.workspaces);
  grow_parts(buffers, needed.buffers);
}

void leave_room(SizedPlan& sized, const SizeClasses& classes, const Room& room) {
  for (std::size_t i = 0; i < sized.steps.size(); ++i) {
    const int number = sized.steps[i].size_class = classes.of_step[i];
    if (number >= 0) sized.steps[i].workspace_room = room.workspaces[number];
  }
  for (std::size_t i = 0; i < sized.buffers.size(); ++i) {
    if (classes.of_buffer[i] >= 0) sized.buffers[i].room = room.buffers[classes.of_buffer[i]];
  }
}

}  // namespace andon::codegen
