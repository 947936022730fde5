// What this machine's processor is, and how much of it the process may use.
#include "runtime/cpu/host.hpp"

#include <llvm-c/Core.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "runtime/backend.hpp"
#include "runtime/cpu/affinity.hpp"
#include "support/checked.hpp"
#include "support/fork_gate.hpp"
#include "support/limits.hpp"
#include "support/strings.hpp"

namespace andon::runtime {
namespace {

#if defined(__aarch64__)
constexpr bool kIsArm = true;
#else
constexpr bool kIsArm = false;
#endif

std::vector<std::string> split(std::istream&& stream, char separator = '\n') {
  std::vector<std::string> parts;
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

std::string first_line(const std::string& path) {
  std::string line;
  std::ifstream file(path);
  std::getline(file, line);
  return line;
}

/// The number that `text` starts with, or 0.
std::int64_t leading_number(std::string_view text) {
  std::int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

void read_caches(CpuTarget& target) {
  for (int index = 0;; ++index) {
    const std::string folder = cat("/sys/devices/system/cpu/cpu0/cache/index", index, "/");
    const std::int64_t level = leading_number(first_line(folder + "level"));
    if (level == 0) return;
    const std::int64_t bytes = leading_number(first_line(folder + "size")) << 10;
    if (bytes == 0 || first_line(folder + "type") == "Instruction") continue;
    if (level == 1) target.l1_bytes = bytes;
    if (level == 2) target.l2_bytes = bytes;
    if (level == 3) target.l3_bytes = bytes;
  }
}

std::string processor_name(const std::string& fallback) {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line) && !line.empty();) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return fallback;
}

/// Linux saves AMX's registers only for a process that has asked for it. It refuses if a thread's
/// signal stack is too small for them, and kernels before 5.16 don't know the request.
bool request_amx() {
  if (const char* text = std::getenv("ANDON_AMX"); text != nullptr && text == std::string("0")) {
    return false;
  }
#if defined(__x86_64__)
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM, which older headers lack.
  constexpr int kTileData = 18;               // The number of that state for XSAVE.
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

DeviceInfo detect() {
  std::vector<std::string> features;
  for (const auto& feature : llvm::sys::getHostCPUFeatures()) {
    features.push_back((feature.second ? "+" : "-") + feature.first().str());
  }
  CpuTarget cpu = describe_processor(kIsArm ? "aarch64" : "x86-64",
                                     llvm::sys::getHostCPUName().str(), features, request_amx);
  read_caches(cpu);
  DeviceInfo device{.id = "cpu", .name = processor_name(cpu.model)};
  unsigned major = 0;
  unsigned minor = 0;
  unsigned patch = 0;
  LLVMGetVersion(&major, &minor, &patch);
  device.driver = cat("LLVM ", major, ".", minor, ".", patch);
  if (!kIsArm && std::ranges::count(features, "+sse4.1") == 0) {
    device.unusable = "the processor lacks SSE4.1";
  }
  device.target = {.name = "host", .backend = Backend::cpu, .cpu = cpu};
  return device;
}

/// The fewest cores that any control group above the process allows it; 0 for no limit.
std::int64_t quota_cores() {
  std::int64_t fewest = 0;
  const auto limit = [&](std::int64_t quota, std::int64_t period) {
    if (quota <= 0 || period <= 0) return;
    const std::int64_t cores = ceil_div(quota, period);
    fewest = fewest == 0 ? cores : std::min(fewest, cores);
  };
  for (const std::string& line : split(std::ifstream("/proc/self/cgroup"))) {
    const auto fields = split(std::istringstream(line), ':');
    if (fields.size() < 3) continue;
    const bool unified = fields[1].empty();
    if (!unified && std::ranges::count(split(std::istringstream(fields[1]), ','), "cpu") == 0)
      continue;
    for (std::string path = fields[2];; path.resize(path.rfind('/'))) {
      const std::string folder = cat("/sys/fs/cgroup", unified ? "" : "/cpu", path, "/cpu.");
      if (unified) {
        const std::string max = first_line(folder + "max");
        limit(leading_number(max), leading_number(max.substr(max.find(' ') + 1)));
      } else {
        limit(leading_number(first_line(folder + "cfs_quota_us")),
              leading_number(first_line(folder + "cfs_period_us")));
      }
      if (path.find('/') == std::string::npos) break;
    }
  }
  return fewest;
}

}  // namespace

CpuTarget describe_processor(std::string arch, std::string model, std::vector<std::string> features,
                             const std::function<bool()>& may_use_amx) {
  CpuTarget cpu{.arch = std::move(arch), .model = std::move(model)};
  const bool is_arm = cpu.arch == "aarch64";
  if (!is_arm && cpu.model == "generic") cpu.model = "x86-64";
  // The features are part of each kernel's key, so their order must be stable, and LLVM lists them
  // in a hash table's order.
  std::ranges::sort(features);
  for (const std::string& feature : features) {
    cpu.features += (cpu.features.empty() ? "" : ",") + feature;
  }
  const auto has = [&](const char* feature) { return std::ranges::count(features, feature) > 0; };
  const bool avx512 = has("+avx512f") && has("+avx512bw") && has("+avx512dq") && has("+avx512vl");
  cpu.vector_bytes = avx512 ? 64 : has("+avx2") ? 32 : 16;
  cpu.vector_registers = is_arm || avx512 ? 32 : 16;
  cpu.fma = is_arm || has("+fma");
  // Intel's processors take longer over AVX-512's dot product of bf16 than over the two
  // multiply-adds of f32 that it replaces. Only AMD's gain from it, and only they have SSE4a.
  cpu.bf16_dot = has("+bf16") || (avx512 && has("+avx512bf16") && has("+sse4a"));
  cpu.integer_dot = has("+dotprod") || has(avx512 ? "+avx512vnni" : "+avxvnni");
  cpu.amx = avx512 && has("+amx-tile") && has("+amx-bf16") && has("+amx-int8") && may_use_amx();
  return cpu;
}

DeviceInfo cpu_device() {
  const ForkGate gate;
  static const DeviceInfo device = detect();
  return device;
}

int default_thread_count() {
  if (const char* text = std::getenv("ANDON_NUM_THREADS"); text != nullptr && *text != '\0') {
    const std::int64_t count = leading_number(text);
    if (count < 1 || count > kMaxThreads || cat(count) != text) {
      fail(ErrorKind::input, "ANDON_NUM_THREADS is '", text, "'; expected a number from 1 to ",
           kMaxThreads);
    }
    return static_cast<int>(count);
  }
  const std::optional<cpu_set_t> allowed = process_cores();
  std::int64_t cores = allowed ? CPU_COUNT(&*allowed) : sysconf(_SC_NPROCESSORS_ONLN);
  if (const std::int64_t quota = quota_cores(); quota > 0) cores = std::min(cores, quota);
  return static_cast<int>(std::clamp<std::int64_t>(cores, 1, kMaxThreads));
}

}  // namespace andon::runtime
