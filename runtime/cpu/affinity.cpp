// Linux has an affinity for each thread, and none for a process. When asked to bind its threads, an
// OpenMP runtime such as PyTorch's narrows the main thread to one core, and each new thread
// inherits that. The earlier affinity, which reflects `taskset` and the cpuset, then survives only
// in that runtime's list of places.
#include "runtime/cpu/affinity.hpp"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "support/fork_gate.hpp"

namespace andon::runtime {
namespace {

bool openmp_may_bind() {
  constexpr std::array kVariables{"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY",
                                  "KMP_AFFINITY"};
  return std::ranges::any_of(kVariables, [](const char* name) { return std::getenv(name); });
}

/// The paths of the loaded OpenMP runtimes. Python packages load private copies under names such as
/// libgomp-a34b3233.so.1, whose symbols a global lookup would miss.
std::vector<std::string> openmp_libraries() {
  std::vector<std::string> paths;
  const auto visit = [](dl_phdr_info* object, std::size_t /*size*/, void* found) {
    const std::string_view path = object->dlpi_name;
    const std::string_view name = path.substr(path.rfind('/') + 1);
    if (name.starts_with("libgomp") || name.starts_with("libomp") || name.starts_with("libiomp")) {
      static_cast<std::vector<std::string>*>(found)->emplace_back(path);
    }
    return 0;
  };
  const ForkGate gate;  // A child would inherit the dynamic loader's lock.
  dl_iterate_phdr(visit, &paths);
  return paths;
}

class OpenMpPlaces {
 public:
  explicit OpenMpPlaces(const std::string& path) {
    const std::unique_ptr<void, int (*)(void*)> library(
        dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD), dlclose);
    if (!library) return;
    const auto find = [&](const char* name) { return dlsym(library.get(), name); };
    const auto count = reinterpret_cast<int (*)()>(find("omp_get_num_places"));
    const auto current = reinterpret_cast<int (*)()>(find("omp_get_place_num"));
    const auto size_of_place = reinterpret_cast<int (*)(int)>(find("omp_get_place_num_procs"));
    const auto list = reinterpret_cast<void (*)(int, int*)>(find("omp_get_place_proc_ids"));
    if (count == nullptr || current == nullptr || size_of_place == nullptr || list == nullptr)
      return;
    places_.resize(std::max(count(), 0));
    for (int place = 0; place < std::ssize(places_); ++place) {
      std::vector<int> cores(std::max(size_of_place(place), 0));
      list(place, cores.data());
      for (const int core : cores) CPU_SET(core, &places_[place]);
    }
    callers_place_ = current();
  }

  /// Whether this runtime gave a thread the affinity `mask`. It binds the main thread to its first
  /// place. Any other affinity but the caller's own place is the host's choice.
  bool explains(const cpu_set_t& mask) const {
    const auto is = [&](int place) {
      return place >= 0 && place < std::ssize(places_) && CPU_EQUAL(&places_[place], &mask);
    };
    return is(0) || is(callers_place_);
  }

  void add_to(cpu_set_t& cores) const {
    for (const cpu_set_t& place : places_) CPU_OR(&cores, &cores, &place);
  }

 private:
  std::vector<cpu_set_t> places_;
  int callers_place_ = -1;
};

}  // namespace

std::optional<cpu_set_t> process_cores() {
  cpu_set_t caller;
  if (sched_getaffinity(0, sizeof caller, &caller) != 0) return std::nullopt;
  cpu_set_t cores = caller;
  // A question starts a runtime that has not run yet, so none is asked without need.
  if (!openmp_may_bind() || CPU_COUNT(&cores) >= sysconf(_SC_NPROCESSORS_ONLN)) return cores;
  for (const std::string& path : openmp_libraries()) {
    const OpenMpPlaces places(path);
    if (places.explains(caller)) places.add_to(cores);
  }
  return cores;
}

void move_to_another_core(const cpu_set_t& taken) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others;
  CPU_AND(&others, &allowed, &taken);
  CPU_XOR(&others, &others, &allowed);
  if (CPU_COUNT(&others) == 0 || sched_setaffinity(0, sizeof others, &others) != 0) return;
  sched_setaffinity(0, sizeof allowed, &allowed);
}

}  // namespace andon::runtime
