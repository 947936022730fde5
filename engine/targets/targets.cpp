// The named targets, and the choice of one from a saved description.
#include "engine/targets/targets.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "runtime/backend.hpp"
#include "runtime/devices.hpp"
#include "runtime/vulkan/hardware/architectures.hpp"
#include "support/file_io.hpp"
#include "support/strings.hpp"

namespace andon {
namespace {

// A description takes a few kilobytes for each device.
constexpr std::int64_t kMaxDescriptionBytes = 1 << 20;

// Each x86-64 level assumes the cache sizes of the smaller processors that support it, so that its
// tiles fit on all of them.
Target x86_64_v2() {
  return {.cpu = {.arch = "x86-64", .model = "x86-64-v2", .l2_bytes = 256 << 10}};
}

Target x86_64_v3() {
  Target target = x86_64_v2();
  target.cpu.model = "x86-64-v3";
  target.cpu.vector_bytes = 32;
  target.cpu.fma = true;
  return target;
}

Target x86_64_v4() {
  Target target = x86_64_v3();
  target.cpu.model = "x86-64-v4";
  target.cpu.vector_bytes = 64;
  target.cpu.vector_registers = 32;
  target.cpu.l2_bytes = 1 << 20;
  return target;
}

// Intel's servers from Sapphire Rapids on.
Target x86_64_amx() {
  Target target = x86_64_v4();
  target.cpu.features = "+amx-bf16,+amx-int8,+amx-tile,+avx512bf16,+avx512vnni";
  target.cpu.l1_bytes = 48 << 10;
  target.cpu.l2_bytes = 2 << 20;
  target.cpu.integer_dot = true;
  target.cpu.amx = true;
  return target;
}

Target aarch64() {
  return {.cpu = {.arch = "aarch64",
                  .model = "generic",
                  .features = "+neon",
                  .vector_registers = 32,
                  .fma = true}};
}

Target vulkan_plain() { return {.backend = Backend::vulkan}; }

// The shapes that NVIDIA's and AMD's matrix units have in common.
Target vulkan_coopmat() {
  Target target = vulkan_plain();
  target.gpu.shared_bytes = 48 << 10;
  target.gpu.rounds_f16_to_even = true;
  target.gpu.integer_dot = true;
  target.gpu.matrix_shapes = {{16, 16, 16, f16}, {16, 16, 16, bf16}};
  return target;
}

Target vulkan_coopmat2() {
  Target target = vulkan_coopmat();
  target.gpu.matrix2 = true;
  target.gpu.unit = runtime::vulkan::architecture_of({.vendor = runtime::vulkan::kNvidia}).unit;
  return target;
}

/// A GPU of the chip's architecture, with subgroups up to `widest`, which is also its usual size.
Target gpu_like(const runtime::vulkan::Chip& chip, int widest, int compute_units) {
  const runtime::vulkan::Architecture architecture = runtime::vulkan::architecture_of(chip);
  Target target = vulkan_plain();
  GpuTarget& gpu = target.gpu;
  gpu.subgroup_size = widest;
  for (int size = chip.narrowest_subgroup; size <= widest; size *= 2) {
    gpu.subgroup_sizes.push_back({size, architecture.thread_registers(size)});
  }
  gpu.compute_units = compute_units;
  gpu.shared_bytes = 64 << 10;
  gpu.rounds_f16_to_even = true;
  gpu.integer_dot = true;
  gpu.unit = architecture.unit;
  return target;
}

// Iris Xe. A workgroup has at most 64 subgroups.
Target vulkan_intel_xe() {
  Target target = gpu_like({.vendor = runtime::vulkan::kIntel, .narrowest_subgroup = 8}, 32, 8);
  target.gpu.subgroup_sizes.front().max_workgroup_threads = 512;
  target.gpu.shares_host_memory = true;
  return target;
}

// Navi 31.
Target vulkan_amd_rdna3() {
  Target target = gpu_like({.vendor = runtime::vulkan::kAmd, .mixed_sign_dot = true}, 64, 96);
  target.gpu.matrix_shapes = {{16, 16, 16, f16}};
  return target;
}

struct NamedTarget {
  std::string_view name;
  Target (*make)();
};

constexpr std::array kNamedTargets{
    NamedTarget{"x86-64-v2", x86_64_v2},
    NamedTarget{"x86-64-v3", x86_64_v3},
    NamedTarget{"x86-64-v4", x86_64_v4},
    NamedTarget{"x86-64-amx", x86_64_amx},
    NamedTarget{"aarch64", aarch64},
    NamedTarget{"vulkan-plain", vulkan_plain},
    NamedTarget{"vulkan-coopmat", vulkan_coopmat},
    NamedTarget{"vulkan-coopmat2", vulkan_coopmat2},
    NamedTarget{"vulkan-intel-xe", vulkan_intel_xe},
    NamedTarget{"vulkan-amd-rdna3", vulkan_amd_rdna3},
};

bool exists(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0;
}

[[noreturn]] void fail_unknown(std::string_view word) {
  std::vector<std::string_view> names{"host"};
  std::string list = "host";
  for (const NamedTarget& target : kNamedTargets) {
    names.push_back(target.name);
    list += cat(", ", target.name);
  }
  fail(ErrorKind::input, "unknown target '", word, "': expected ", list,
       ", or a file saved from 'andon devices --json'", suggestion(word, names));
}

/// Chooses as Options::device does among the devices that are present.
Target saved_target(const std::string& path, std::string_view wanted) {
  const FileBytes file = map_file(path, kMaxDescriptionBytes);
  const std::vector<DeviceInfo> saved = engine::devices_from_json(file.bytes, path);
  const DeviceInfo* found = nullptr;
  std::string ids;
  for (const DeviceInfo& device : saved) {
    ids += cat(ids.empty() ? "" : ", ", device.id);
    const bool matches = wanted == "auto" || wanted == device.id ||
                         (wanted == "vulkan" && device.id.starts_with("vulkan:"));
    if (matches && (found == nullptr || runtime::merit_of(device) > runtime::merit_of(*found)))
      found = &device;
  }
  if (found == nullptr) {
    fail(ErrorKind::input, path, ": no device '", wanted, "'; it describes ", ids);
  }
  if (!found->unusable.empty()) {
    fail(ErrorKind::input, path, ": Andon can't run on ", found->id, ": ", found->unusable);
  }
  return found->target;
}

}  // namespace

Target find_target(std::string_view name_or_file) {
  if (name_or_file == "host") return runtime::cpu_device().target;
  const auto* named = std::ranges::find(kNamedTargets, name_or_file, &NamedTarget::name);
  if (named != kNamedTargets.end()) {
    Target target = named->make();
    target.name = named->name;
    return target;
  }
  const std::string path(name_or_file);
  if (exists(path)) return saved_target(path, "auto");
  const std::size_t mark = path.rfind('#');
  if (mark == std::string::npos || !exists(path.substr(0, mark))) fail_unknown(path);
  return saved_target(path.substr(0, mark), name_or_file.substr(mark + 1));
}

}  // namespace andon
