#include "engine/targets/choose_device.hpp"

#include <algorithm>

#include "codegen/cpu/emit/processors.hpp"
#include "engine/targets/self_test.hpp"
#include "runtime/backend.hpp"
#include "support/strings.hpp"

namespace andon::engine {
namespace {

using runtime::cpu_device;
using runtime::DeviceId;
using runtime::find_device;

Target reference_target() { return {.name = "reference", .backend = Backend::reference}; }

[[noreturn]] void cannot_run(DeviceId id, const Target& target, std::string_view why) {
  fail(ErrorKind::device, "device '", id.name(), "' can't run the target '", target.name,
       "': ", why);
}

void check_backend(DeviceId id, const Target& target) {
  if (id.backend != target.backend) {
    fail(ErrorKind::input, "the target '", target.name, "' is not one for device '", id.name(),
         "'");
  }
  if (id.backend == Backend::cpu && !cpu_can_run(target.cpu)) {
    cannot_run(id, target, "the processor lacks its instructions");
  }
  if (id.backend == Backend::cpu && codegen::cpu::has_amx_instructions(target.cpu) &&
      !cpu_device().target.cpu.amx) {
    cannot_run(id, target, "Linux has refused this process the use of AMX, or ANDON_AMX is 0");
  }
}

void check_matrix2(DeviceId id, const Target& wanted, const GpuTarget& has) {
  if (wanted.gpu.matrix2 && !has.matrix2) {
    cannot_run(id, wanted, "it lacks features of NV_cooperative_matrix2");
  }
}

/// The device's own Target, without the cooperative-matrix features that the requested target,
/// `path`, lacks.
Target narrowed_gpu(DeviceId id, const Target& path) {
  Target target = tested_target(id.index);
  GpuTarget& gpu = target.gpu;
  target.name = path.name;
  if (path.gpu.matrix_shapes.empty() || path.gpu.emulates_matrices) {
    gpu.matrix_shapes.clear();
    gpu.emulates_matrices = false;
  } else if (gpu.emulates_matrices) {
    cannot_run(id, path, "its driver only emulates cooperative matrices");
  } else if (gpu.matrix_shapes.empty()) {
    cannot_run(id, path, "it has no usable cooperative-matrix shape");
  }
  check_matrix2(id, path, gpu);
  gpu.matrix2 = path.gpu.matrix2;
  return target;
}

/// Lowers each of `gpu`'s limits to that of `saved`, where that is smaller.
void lower_limits(GpuTarget& gpu, const GpuTarget& saved) {
  gpu.integer_dot = gpu.integer_dot && saved.integer_dot;
  gpu.storage_8bit = gpu.storage_8bit && saved.storage_8bit;
  gpu.storage_16bit = gpu.storage_16bit && saved.storage_16bit;
  gpu.max_workgroup_threads = std::min(gpu.max_workgroup_threads, saved.max_workgroup_threads);
  gpu.shared_bytes = std::min(gpu.shared_bytes, saved.shared_bytes);
  gpu.max_binding_bytes = std::min(gpu.max_binding_bytes, saved.max_binding_bytes);
  gpu.max_allocation_bytes = std::min(gpu.max_allocation_bytes, saved.max_allocation_bytes);
  for (std::size_t i = 0; i < gpu.max_workgroups.size(); ++i) {
    gpu.max_workgroups[i] = std::min(gpu.max_workgroups[i], saved.max_workgroups[i]);
  }
}

/// Those of the wanted subgroup sizes that the device offers, within its limits. If the wanted
/// Target lists none, the device's own.
std::vector<SubgroupSize> common_sizes(const GpuTarget& wants, const GpuTarget& has) {
  if (wants.subgroup_sizes.empty()) return has.subgroup_sizes;
  std::vector<SubgroupSize> sizes;
  for (SubgroupSize wanted : wants.subgroup_sizes) {
    const auto own = std::ranges::find(has.subgroup_sizes, wanted.size, &SubgroupSize::size);
    if (own == has.subgroup_sizes.end()) continue;
    wanted.max_workgroup_threads =
        std::min(wanted.max_workgroup_threads, own->max_workgroup_threads);
    sizes.push_back(wanted);
  }
  return sizes;
}

}  // namespace

bool cpu_can_run(const CpuTarget& target) {
  const CpuTarget host = cpu_device().target.cpu;
  return target.arch == host.arch &&
         std::ranges::includes(codegen::cpu::features_of(host), codegen::cpu::features_of(target));
}

ChosenDevice choose_device(std::string_view device, std::string_view target) {
  // With an explicit device, the target "host" means that device's own. With "auto" it means this
  // machine's processor, and so selects the CPU.
  if (target.empty() || (target == "host" && device != "auto")) {
    const DeviceId id = find_device(device);
    if (id.backend == Backend::vulkan) return {id, tested_target(id.index)};
    return {id, id.backend == Backend::cpu ? cpu_device().target : reference_target()};
  }
  Target path = find_target(target);
  const DeviceId id = find_device(device, &path.backend);
  check_backend(id, path);
  if (id.backend == Backend::vulkan) {
    Target narrowed = narrowed_gpu(id, path);
    if (path.name != target) lower_limits(narrowed.gpu, path.gpu);
    return {id, narrowed};
  }
  const CpuTarget host = cpu_device().target.cpu;
  path.cpu.l1_bytes = host.l1_bytes;
  path.cpu.l2_bytes = host.l2_bytes;
  path.cpu.l3_bytes = host.l3_bytes;
  return {id, path};
}

ChosenDevice choose_device(std::string_view device, const Target& target) {
  const DeviceId id = find_device(device, &target.backend);
  check_backend(id, target);
  if (id.backend != Backend::vulkan) return {id, target};
  const GpuTarget has = tested_target(id.index).gpu;
  const GpuTarget& wants = target.gpu;
  const auto offered = [&](const MatrixShape& shape) {
    return std::ranges::count(has.matrix_shapes, shape) > 0;
  };
  if (!std::ranges::all_of(wants.matrix_shapes, offered)) {
    cannot_run(id, target, "it lacks one of its matrix shapes");
  }
  check_matrix2(id, target, has);
  if (wants.subgroup_size != has.subgroup_size) {
    cannot_run(id, target, cat("its subgroup size is ", has.subgroup_size));
  }
  Target within = target;
  lower_limits(within.gpu, has);
  within.gpu.emulates_matrices |= has.emulates_matrices;
  within.gpu.pins_subgroup_size &= has.pins_subgroup_size;
  within.gpu.subgroup_sizes = common_sizes(wants, has);
  return {id, within};
}

std::unique_ptr<runtime::Context> make_context(const Target& target, int device,
                                               std::vector<Tensor> weights) {
  return device < 0 ? runtime::make_cpu_context(std::move(weights))
                    : runtime::make_vulkan_context(device, target.gpu, std::move(weights));
}

}  // namespace andon::engine

namespace andon {

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> all = runtime::vulkan_devices();
  all.insert(all.begin(), runtime::cpu_device());
  all.push_back(
      {.id = "reference", .name = "Reference interpreter", .target = engine::reference_target()});
  return all;
}

Target device_target(std::string_view device, std::string_view target) {
  return engine::choose_device(device, target).target;
}

}  // namespace andon
