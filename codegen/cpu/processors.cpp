#include "codegen/cpu/processors.hpp"

#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/AArch64TargetParser.h>
#include <llvm/TargetParser/X86TargetParser.h>

#include <algorithm>

#include "ir/strings.hpp"

namespace andon::codegen::cpu {

std::vector<std::string> features_of(const CpuTarget& target) {
  const bool is_x86 = target.arch == "x86-64";
  llvm::StringMap<bool> features;
  if (is_x86 && llvm::X86::parseArchX86(target.model, true) != llvm::X86::CK_None) {
    llvm::SmallVector<llvm::StringRef> implied;
    llvm::X86::getFeaturesForCPU(target.model, implied);
    for (const llvm::StringRef name : implied) {
      features[name] = true;
      llvm::X86::updateImpliedFeatures(name, true, features);
    }
  }
  llvm::SmallVector<llvm::StringRef> listed;
  llvm::StringRef(target.features).split(listed, ',', -1, false);
  for (const llvm::StringRef entry : listed) {
    const bool enabled = entry.front() != '-';
    features[entry.drop_front()] = enabled;
    if (is_x86) llvm::X86::updateImpliedFeatures(entry.drop_front(), enabled, features);
  }
  std::vector<std::string> names;
  for (const auto& feature : features) {
    if (feature.second) names.push_back(feature.first().str());
  }
  std::ranges::sort(names);
  return names;
}

void check_processor(const CpuTarget& target) {
  const bool is_x86 = target.arch == "x86-64";
  const bool known = is_x86 ? llvm::X86::parseArchX86(target.model, true) != llvm::X86::CK_None
                            : llvm::AArch64::parseCpu(target.model).has_value();
  if (!known) {
    ir::fail(ErrorKind::input, "the CPU target's model '", target.model, "' is not a processor of ",
             target.arch, " that LLVM knows");
  }
  if (!is_x86) return;
  const std::vector<std::string> features = features_of(target);
  const auto require = [&](const std::string& feature, std::string_view why) {
    if (!std::ranges::binary_search(features, feature)) {
      ir::fail(ErrorKind::input, "the CPU target lacks the feature ", feature, ", ", why);
    }
  };
  require("sse4.1", "which every kernel needs");
  if (target.fma) require("fma", "though its `fma` is set");
}

}  // namespace andon::codegen::cpu
