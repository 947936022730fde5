// What each code generator can show of a kernel, with no device present.
#pragma once

#include <string>
#include <vector>

#include "codegen/schedule.hpp"

namespace andon::codegen {

struct Artifact {
  std::string
      suffix;  ///< ".ll", ".s", ".comp", ".spv", ".spvasm", ".launch.json"; maybe ".merge.comp".
  std::string content;  ///< Verified, and the same bytes for the same input.
};

std::vector<Artifact> cpu_artifacts(const Target& target, const ir::Kernel& kernel,
                                    const Schedule& schedule, ir::Parameters parameters);
std::vector<Artifact> vulkan_artifacts(const Target& target, const ir::Kernel& kernel,
                                       const Schedule& schedule, ir::Parameters parameters);

}  // namespace andon::codegen
