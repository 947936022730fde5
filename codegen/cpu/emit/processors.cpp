#include "codegen/cpu/emit/processors.hpp"

#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/TargetParser/X86TargetParser.h>

#include <algorithm>
#include <array>
#include <memory>

#include "support/strings.hpp"

namespace andon::codegen::cpu {
namespace {

llvm::SmallVector<llvm::StringRef> listed_features(const CpuTarget& target) {
  llvm::SmallVector<llvm::StringRef> listed;
  llvm::StringRef(target.features).split(listed, ',', -1, false);
  return listed;
}

}  // namespace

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
  for (const llvm::StringRef entry : listed_features(target)) {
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

bool has_amx_instructions(const CpuTarget& target) {
  if (!target.amx) return false;
  const std::vector<std::string> features = features_of(target);
  return std::ranges::binary_search(features, "amx-bf16") &&
         std::ranges::binary_search(features, "amx-int8");
}

void check_processor(const CpuTarget& target, const std::string& triple) {
  std::string error;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(llvm::Triple(triple), error);
  ensure(backend != nullptr, error);
#if LLVM_VERSION_MAJOR < 22
  const std::unique_ptr<llvm::MCSubtargetInfo> known(
      backend->createMCSubtargetInfo(triple, "", ""));
#else
  const std::unique_ptr<llvm::MCSubtargetInfo> known(
      backend->createMCSubtargetInfo(llvm::Triple(triple), "", ""));
#endif
  const bool is_x86 = target.arch == "x86-64";
  if (!known->isCPUStringValid(target.model) ||
      (is_x86 && llvm::X86::parseArchX86(target.model, true) == llvm::X86::CK_None)) {
    fail(ErrorKind::input, "the CPU target's model '", target.model, "' is not a processor of ",
         target.arch, " that LLVM knows");
  }
  for (const llvm::StringRef entry : listed_features(target)) {
    const auto is_named = [&](const llvm::SubtargetFeatureKV& feature) {
      return entry.drop_front() == feature.Key;
    };
    const bool has_sign = entry.front() == '+' || entry.front() == '-';
    if (!has_sign || entry.ends_with("-mode") || entry == "+soft-float" ||
        std::ranges::none_of(known->getAllProcessorFeatures(), is_named)) {
      fail(ErrorKind::input, "the CPU target has the feature '", entry.str(),
           "'; expected + or - and a feature of ", target.arch, " that LLVM knows");
    }
  }
  const std::vector<std::string> features = features_of(target);
  const auto require = [&](const std::string& feature, std::string_view why) {
    const bool removed = std::ranges::count(listed_features(target), "-" + feature) > 0;
    if (removed ||
        (is_x86 && feature != "64bit" && !std::ranges::binary_search(features, feature))) {
      fail(ErrorKind::input, "the CPU target lacks the feature ", feature, ", ", why);
    }
  };
  for (const char* feature :
       is_x86 ? std::array{"sse4.1", "64bit"} : std::array{"neon", "fp-armv8"}) {
    require(feature, "which every kernel needs");
  }
  if (is_x86 && target.fma) require("fma", "though its `fma` is set");
}

}  // namespace andon::codegen::cpu
