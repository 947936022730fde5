#include "runtime/devices.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "ir/strings.hpp"
#include "runtime/backend.hpp"

namespace andon::runtime {
namespace {

using ir::fail;

Target reference_target() { return {.name = "reference", .backend = Backend::reference}; }

/// The first usable hardware GPU, or else, if `any`, the first usable device; -1 when there is
/// none.
int best_of(const std::vector<DeviceInfo>& devices, bool any) {
  int best = -1;
  for (int i = 0; i < std::ssize(devices); ++i) {
    if (!devices[i].unusable.empty()) continue;
    if (devices[i].hardware_gpu) return i;
    if (any && best < 0) best = i;
  }
  return best;
}

DeviceId find_vulkan(std::string_view name, int index) {
  std::string why_none;
  const auto devices = vulkan_devices(&why_none);
  if (devices.empty()) fail(ErrorKind::device, "device '", name, "' is not there: ", why_none);
  if (index < 0) index = std::max(best_of(devices, true), 0);
  if (index >= std::ssize(devices)) {
    fail(ErrorKind::device, "device '", name,
         "' is not there: the last is vulkan:", devices.size() - 1);
  }
  const DeviceInfo& device = devices[index];
  if (!device.unusable.empty()) {
    fail(ErrorKind::device, device.id, " (", device.name, ") can't be used: ", device.unusable);
  }
  return {Backend::vulkan, index};
}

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
}

void check_matrix2(DeviceId id, const Target& wanted, const GpuTarget& has) {
  if (wanted.gpu.matrix2 && !has.matrix2) {
    cannot_run(id, wanted, "it lacks features of NV_cooperative_matrix2");
  }
}

/// The device's own limits and shapes, with only the matrix paths that `path` has.
Target narrowed_gpu(DeviceId id, const Target& path) {
  Target target = open_vulkan_device(id.index);
  GpuTarget& gpu = target.gpu;
  target.name = path.name;
  if (path.gpu.matrix_shapes.empty()) {
    gpu.matrix_shapes.clear();
  } else if (gpu.matrix_shapes.empty()) {
    cannot_run(id, path, "it has no usable cooperative-matrix shape");
  }
  check_matrix2(id, path, gpu);
  gpu.matrix2 = path.gpu.matrix2;
  return target;
}

/// A saved description also lends its limits, where they are the lower ones.
void lower_limits(GpuTarget& gpu, const GpuTarget& saved) {
  gpu.max_workgroup_threads = std::min(gpu.max_workgroup_threads, saved.max_workgroup_threads);
  gpu.shared_bytes = std::min(gpu.shared_bytes, saved.shared_bytes);
  gpu.max_binding_bytes = std::min(gpu.max_binding_bytes, saved.max_binding_bytes);
  gpu.max_allocation_bytes = std::min(gpu.max_allocation_bytes, saved.max_allocation_bytes);
  for (std::size_t i = 0; i < gpu.max_workgroups.size(); ++i) {
    gpu.max_workgroups[i] = std::min(gpu.max_workgroups[i], saved.max_workgroups[i]);
  }
}

}  // namespace

std::string DeviceId::name() const {
  if (backend == Backend::vulkan) return ir::cat("vulkan:", index);
  return backend == Backend::cpu ? "cpu" : "reference";
}

DeviceId find_device(std::string_view name, const Backend* preferred) {
  if (name == "cpu") return {};
  if (name == "reference") return {Backend::reference};
  if (name == "vulkan") return find_vulkan(name, -1);
  if (name == "auto") {
    if (preferred != nullptr) {
      return *preferred == Backend::vulkan ? find_vulkan("vulkan", -1) : DeviceId{*preferred};
    }
    const int index = best_of(vulkan_devices(), false);
    return index < 0 ? DeviceId{} : DeviceId{Backend::vulkan, index};
  }
  if (constexpr std::string_view kPrefix = "vulkan:"; name.starts_with(kPrefix)) {
    int index = -1;
    const auto [end, error] = std::from_chars(name.begin() + kPrefix.size(), name.end(), index);
    if (error == std::errc() && end == name.end() && index >= 0) return find_vulkan(name, index);
  }
  constexpr std::array<std::string_view, 4> kNames{"auto", "cpu", "vulkan", "reference"};
  fail(ErrorKind::input, "unknown device '", name,
       "': the choices are auto, cpu, vulkan, vulkan:N and reference",
       ir::suggestion(name, kNames));
}

ChosenDevice choose_device(std::string_view device, std::string_view target) {
  // "host" is whatever the device is, unless it is what picks the device.
  if (target.empty() || (target == "host" && device != "auto")) {
    const DeviceId id = find_device(device);
    if (id.backend == Backend::vulkan) return {id, open_vulkan_device(id.index)};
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
  const GpuTarget has = open_vulkan_device(id.index).gpu;
  const GpuTarget& wants = target.gpu;
  const auto offered = [&](const MatrixShape& shape) {
    return std::ranges::count(has.matrix_shapes, shape) > 0;
  };
  if (!std::ranges::all_of(wants.matrix_shapes, offered)) {
    cannot_run(id, target, "it lacks one of its matrix shapes");
  }
  check_matrix2(id, target, has);
  if (wants.subgroup_size != has.subgroup_size) {
    cannot_run(id, target, ir::cat("its subgroup size is ", has.subgroup_size));
  }
  Target within = target;
  lower_limits(within.gpu, has);
  return {id, within};
}

}  // namespace andon::runtime

namespace andon {

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> all = runtime::vulkan_devices();
  all.insert(all.begin(), runtime::cpu_device());
  all.push_back(
      {.id = "reference", .name = "Reference interpreter", .target = runtime::reference_target()});
  return all;
}

Target device_target(std::string_view device, std::string_view target) {
  return runtime::choose_device(device, target).target;
}

}  // namespace andon
