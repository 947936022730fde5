#include "runtime/vulkan/spirv_cache.hpp"

#include <cstring>

#include "ir/strings.hpp"
#include "runtime/disk_cache.hpp"

namespace andon::runtime::vulkan {

std::string target_key(const GpuTarget& target) {
  std::string key;
  for (const std::int64_t number : std::initializer_list<std::int64_t>{
           target.vulkan_minor, target.subgroup_size, target.pins_subgroup_size,
           target.compute_units, target.max_workgroup_threads, target.shared_bytes,
           target.max_workgroups[0], target.max_workgroups[1], target.max_workgroups[2],
           target.max_binding_bytes, target.max_allocation_bytes, target.max_loop_iterations,
           target.preserves_inf_nan, target.rounds_f16_to_even, target.matrix2}) {
    key += ir::cat(number, ' ');
  }
  for (const MatrixShape& shape : target.matrix_shapes) {
    key += ir::cat(shape.operand, ':', shape.m, 'x', shape.n, 'x', shape.k, ' ');
  }
  return key;
}

// An entry holds each module's length in words, followed by those words.
std::vector<Spirv> cached_spirv(const GpuTarget& target, const std::string& key,
                                std::span<const codegen::Shader> shaders) {
  const std::string entry = cached_kernel("spirv\n" + key, [&] {
    Spirv words;
    for (const codegen::Shader& shader : shaders) {
      const Spirv module = codegen::compile_glsl(target, shader.glsl);
      words.push_back(static_cast<std::uint32_t>(module.size()));
      words.insert(words.end(), module.begin(), module.end());
    }
    return std::string(reinterpret_cast<const char*>(words.data()), words.size() * sizeof words[0]);
  });

  Spirv words(entry.size() / sizeof(std::uint32_t));
  std::memcpy(words.data(), entry.data(), words.size() * sizeof words[0]);
  std::vector<Spirv> modules;
  for (auto next = words.begin(); next != words.end();) {
    const std::ptrdiff_t length = *next++;
    ir::ensure(length <= words.end() - next, "a cached module is cut short");
    modules.emplace_back(next, next + length);
    next += length;
  }
  ir::ensure(modules.size() == shaders.size(), "a cached kernel has the wrong number of shaders");
  return modules;
}

}  // namespace andon::runtime::vulkan
