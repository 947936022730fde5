// index.html is the files in page/, with one plan's data.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "andon/inspect.hpp"
#include "codegen/artifact.hpp"
#include "runtime/inspect/drawing.hpp"

namespace andon::runtime {

struct PageData {
  std::string title;
  Backend backend = Backend::cpu;
  PlanInfo plan;
  const Profile* profile = nullptr;
  Drawing drawing;
  std::vector<std::string> files;  ///< Those of the dump that belong to no kernel.
  std::map<std::string, std::vector<codegen::Artifact>> code;  ///< By KernelInfo::code.
};

/// What page.js reads. It holds no '<', so it can stand inside a script element.
std::string page_json(const PageData& data);

}  // namespace andon::runtime
