#include "runtime/vulkan/argument_tables.hpp"

#include <cstring>

#include "ir/module/vulkan_abi.hpp"

namespace andon::runtime::vulkan {

ArgumentTables::ArgumentTables(Device& device, const ir::Module& module,
                               std::span<const std::uint64_t> resident, std::uint64_t status)
    : bases_(module.inputs + module.outputs + 1) {
  namespace abi = ir::vulkan_abi;
  static_assert(abi::kStatusSlot == 0 && abi::kWorkspaceSlot == 1 && abi::kFirstBufferSlot == 2);
  std::vector<std::uint64_t> words;
  const auto add_relative = [&](std::size_t base, std::int64_t offset) {
    bases_[base].uses.push_back({words.size(), offset});
    words.push_back(static_cast<std::uint64_t>(offset));
  };
  const auto add_buffer = [&](int number) {
    const ir::ModuleBuffer& buffer = module.buffers[number];
    switch (buffer.memory) {
      case ir::Memory::input: add_relative(buffer.port, 0); break;
      case ir::Memory::output: add_relative(module.inputs + buffer.port, 0); break;
      case ir::Memory::arena: add_relative(arena_base(), buffer.offset); break;
      case ir::Memory::weight:
      case ir::Memory::constant: words.push_back(resident[number]); break;
    }
  };
  for (const ir::Dispatch& dispatch : module.dispatches) {
    words.resize(words.size() + words.size() % 2);  // So that a driver may read two words at once.
    first_word_.push_back(words.size());
    words.push_back(status + dispatch.first_status * sizeof(std::uint32_t));
    add_relative(arena_base(), dispatch.workspace_offset);
    for (const ir::BufferUse& use : dispatch.buffers) add_buffer(use.buffer);
    words.insert(words.end(), dispatch.arguments.begin(), dispatch.arguments.end());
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
