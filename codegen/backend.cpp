#include "codegen/backend.hpp"

#include "codegen/cpu/backend.hpp"
#include "codegen/vulkan/backend.hpp"
#include "support/strings.hpp"

namespace andon::codegen {

const BackendFunctions& backend_for(const Target& target) {
  static constexpr BackendFunctions kCpu{cpu::schedule, cpu::code_key, cpu::emit,
                                         cpu::describe_dispatch, true};
  static constexpr BackendFunctions kVulkan{vulkan::schedule, vulkan::code_key, vulkan::emit,
                                            vulkan::describe_dispatch, false};
  switch (target.backend) {
    case Backend::cpu:
    case Backend::reference: return kCpu;
    case Backend::vulkan: return kVulkan;
  }
  unhandled_enumerator();
}

}  // namespace andon::codegen
