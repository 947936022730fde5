// The backend that a Target calls for. See cpu/backend.hpp for what each function does.
#pragma once

#include <string>

#include "codegen/schedule.hpp"
#include "ir/module/module.hpp"

namespace andon::codegen {

struct BackendFunctions {
  Schedule (*schedule)(const ScheduleRequest&);
  std::string (*code_key)(const Target&, const ir::Kernel&, const Schedule&);
  ir::Binary (*emit)(const Target&, const ir::Kernel&, const Schedule&);
  void (*describe_dispatch)(const Target&, const ir::Kernel&, const Schedule&, ir::Parameters,
                            ir::Dispatch&);
  bool packs_weights;  ///< Whether it rearranges a product's weights once, before the first call.
};

/// The reference device runs no kernels. When it is asked for a plan, it gets the CPU's.
const BackendFunctions& backend_for(const Target& target);

}  // namespace andon::codegen
