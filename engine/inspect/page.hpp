// The data for a dump's index.html, which is built from the files in page/.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "andon/inspect.hpp"
#include "codegen/artifact.hpp"
#include "engine/inspect/drawing.hpp"

namespace andon::engine {

struct PageData {
  std::string title;
  Backend backend = Backend::cpu;
  PlanInfo plan;
  const Profile* profile = nullptr;
  Drawing drawing;
  std::vector<std::string> files;  ///< The dump's files that belong to no kernel.
  std::map<std::string, std::vector<codegen::Artifact>> code;  ///< By KernelInfo::code.
};

/// The JSON that page.js reads. Every '<' is escaped, so that it can be put inside a script
/// element.
std::string page_json(const PageData& data);

}  // namespace andon::engine
