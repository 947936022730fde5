// SPIR-V for a kernel's shaders, from the disk cache where it can be.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "codegen/vulkan/shader.hpp"

namespace andon::runtime::vulkan {

using Spirv = std::vector<std::uint32_t>;

/// All of a Target that can change code, as text.
std::string target_key(const GpuTarget& target);

/// One module for each shader. `key` names the kernel, its variant and the Target.
std::vector<Spirv> cached_spirv(const GpuTarget& target, const std::string& key,
                                std::span<const codegen::Shader> shaders);

}  // namespace andon::runtime::vulkan
