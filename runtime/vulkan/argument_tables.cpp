#include "runtime/vulkan/argument_tables.hpp"

#include <cstring>

#include "codegen/vulkan/shader.hpp"

namespace andon::runtime::vulkan {

using codegen::ArgumentTable;

ArgumentTables::ArgumentTables(Device& device, const planner::SizedPlan& sized,
                               std::span<const std::uint64_t> resident, std::uint64_t status)
    : first_word_(sized.steps.size()),
      bases_(sized.plan->graph.inputs.size() + sized.plan->graph.outputs.size() + 1) {
  static_assert(ArgumentTable::kStatus == 0 && ArgumentTable::kWorkspace == 1 &&
                ArgumentTable::kBuffers == 2);
  const ir::Plan& plan = *sized.plan;
  std::vector<std::uint64_t> words;
  const auto add_relative = [&](std::size_t base, std::int64_t offset) {
    bases_[base].uses.push_back({words.size(), offset});
    words.push_back(static_cast<std::uint64_t>(offset));
  };
  const auto add_buffer = [&](std::size_t buffer) {
    const auto port = static_cast<std::size_t>(plan.buffers[buffer].port);
    switch (plan.buffers[buffer].kind) {
      case ir::BufferKind::input: add_relative(port, 0); break;
      case ir::BufferKind::output: add_relative(plan.graph.inputs.size() + port, 0); break;
      case ir::BufferKind::scratch: add_relative(arena_base(), sized.buffers[buffer].offset); break;
      case ir::BufferKind::weight:
      case ir::BufferKind::constant: words.push_back(resident[buffer]); break;
    }
  };

  for (std::size_t i = 0; i < sized.steps.size(); ++i) {
    const planner::SizedStep& step = sized.steps[i];
    if (step.skipped) continue;
    words.resize(words.size() + words.size() % 2);  // So that a driver may read two words at once.
    first_word_[i] = words.size();
    words.push_back(status +
                    static_cast<std::uint64_t>(plan.steps[i].first_status) * sizeof(std::uint32_t));
    add_relative(arena_base(), step.workspace_offset);
    for (const int buffer : plan.steps[i].buffers) add_buffer(static_cast<std::size_t>(buffer));
    words.insert(words.end(), step.parameters.begin(), step.parameters.end());
    words.insert(words.end(), step.schedule.gpu->extras.begin(), step.schedule.gpu->extras.end());
  }

  const auto bytes = std::as_bytes(std::span(words));
  memory_ = Buffer(device, std::ssize(bytes), Placement::arguments, "the kernels' arguments");
  if (!bytes.empty()) std::memcpy(memory_.mapped(), bytes.data(), bytes.size());
}

void ArgumentTables::set_base(std::size_t base, std::uint64_t address) {
  if (std::exchange(bases_[base].address, address) == address) return;
  for (const auto& [word, offset] : bases_[base].uses) {
    const std::uint64_t value = address + static_cast<std::uint64_t>(offset);
    std::memcpy(memory_.mapped() + word * sizeof value, &value, sizeof value);
  }
}

}  // namespace andon::runtime::vulkan
