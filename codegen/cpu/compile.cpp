#include "codegen/cpu/compile.hpp"

#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/ErrorHandling.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include <array>
#include <memory>

#include "codegen/artifact.hpp"
#include "codegen/cpu/entry.hpp"
#include "codegen/cpu/owned.hpp"
#include "codegen/cpu/processors.hpp"
#include "codegen/cpu/routine.hpp"
#include "ir/strings.hpp"

namespace andon::codegen {
namespace cpu {
namespace {

/// The generators write the loops and vectors as they should run. What is left is to make variables
/// into registers, and to share and hoist what they repeat.
constexpr const char* kPasses =
    "function(mem2reg,early-cse,simplifycfg,loop-mssa(licm),early-cse,adce)";

void register_targets() {
  [[maybe_unused]] static const bool registered = [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
    // The generators order instructions so that chains of latency overlap. LLVM's schedulers would
    // undo that, and then spill. Its pass against store-forwarding stalls fails on a masked access
    // that has become a plain one. These options are global, but this copy of LLVM is ours alone.
    const std::array options{"andon", "-enable-misched=false", "-enable-post-misched=false",
                             "-post-RA-scheduler=false", "-x86-disable-avoid-SFB"};
    LLVMParseCommandLineOptions(options.size(), options.data(), "");
    // LLVM would abort the host when this returned.
    LLVMInstallFatalErrorHandler([](const char* reason) {
      ir::fail(ErrorKind::internal, "internal error: LLVM could not compile a kernel: ", reason);
    });
    return true;
  }();
}

const char* triple_of(const CpuTarget& target) {
  if (target.arch == "x86-64") return "x86_64-unknown-linux-gnu";
  if (target.arch == "aarch64") return "aarch64-unknown-linux-gnu";
  ir::fail(ErrorKind::input, "the CPU target's arch is '", target.arch,
           "'; expected 'x86-64' or 'aarch64'");
}

Owned<LLVMOpaqueTargetMachine> make_machine(const CpuTarget& target) {
  register_targets();
  check_processor(target, triple_of(target));
  LLVMTargetRef backend = nullptr;
  char* message = nullptr;
  const bool failed = LLVMGetTargetFromTriple(triple_of(target), &backend, &message) != 0;
  ir::ensure(!failed, take_message(message));
  return {LLVMCreateTargetMachine(backend, triple_of(target), target.model.c_str(),
                                  target.features.c_str(), LLVMCodeGenLevelDefault, LLVMRelocPIC,
                                  LLVMCodeModelSmall),
          LLVMDisposeTargetMachine};
}

void generate_phase(Routine& routine, int phase) {
  const auto& body = routine.kernel.body;
  if (std::holds_alternative<ir::MapBody>(body)) {
    generate_map(routine);
  } else if (std::holds_alternative<ir::ReduceBody>(body)) {
    generate_reduce(routine, phase);
  } else if (std::holds_alternative<ir::ScanBody>(body)) {
    generate_scan(routine);
  } else if (std::holds_alternative<ir::MatmulBody>(body)) {
    generate_matmul(routine, phase);
  } else {
    generate_attention(routine);
  }
}

/// One kernel's verified and simplified module.
class Compilation {
 public:
  Compilation(const CpuTarget& target, const ir::Kernel& kernel, const planner::Schedule& schedule)
      : machine_(make_machine(target)), builder_(target) {
    LLVMSetTarget(builder_.module(), triple_of(target));
    const Owned<LLVMOpaqueTargetData> layout(LLVMCreateTargetDataLayout(machine_.get()),
                                             LLVMDisposeTargetData);
    LLVMSetModuleDataLayout(builder_.module(), layout.get());
    const auto define = [&](const std::string& name, const std::function<void(Routine&)>& body) {
      const Type pointer{Kind::ptr};
      builder_.define(name, {pointer, pointer, pointer, {}, {}}, [&](const Regs& arguments) {
        Routine routine(builder_, kernel, schedule, arguments);
        body(routine);
      });
    };
    for (int phase = 0; phase < schedule.cpu->phases; ++phase) {
      define(phase_symbol(phase), [&](Routine& routine) {
        generate_phase(routine, phase);
        routine.report();
      });
    }
    if (schedule.cpu->packed_bytes > 0) define(kPackSymbol, generate_packing);
    verify();
    simplify();
  }

  std::string text() const { return take_message(LLVMPrintModuleToString(builder_.module())); }

  /// This changes the module, so it comes last.
  std::string emit(LLVMCodeGenFileType type) {
    char* message = nullptr;
    LLVMMemoryBufferRef buffer = nullptr;
    const bool failed = LLVMTargetMachineEmitToMemoryBuffer(machine_.get(), builder_.module(), type,
                                                            &message, &buffer) != 0;
    ir::ensure(!failed, "LLVM could not emit a kernel: ", take_message(message));
    const Owned<LLVMOpaqueMemoryBuffer> owner(buffer, LLVMDisposeMemoryBuffer);
    return {LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)};
  }

 private:
  void verify() const {
    char* message = nullptr;
    const bool failed = LLVMVerifyModule(builder_.module(), LLVMReturnStatusAction, &message) != 0;
    ir::ensure(!failed, "a generated kernel is not valid LLVM IR: ", take_message(message));
  }

  void simplify() {
    const Owned<LLVMOpaquePassBuilderOptions> options(LLVMCreatePassBuilderOptions(),
                                                      LLVMDisposePassBuilderOptions);
    if (LLVMErrorRef error =
            LLVMRunPasses(builder_.module(), kPasses, machine_.get(), options.get())) {
      const Owned<char> message(LLVMGetErrorMessage(error), LLVMDisposeErrorMessage);
      ir::fail(ErrorKind::internal, "internal error: LLVM's passes failed: ", message.get());
    }
  }

  Owned<LLVMOpaqueTargetMachine> machine_;
  Builder builder_;
};

/// LLVM runs no destructors as an exception passes through it. So after a failure its objects may
/// point into dead frames, and are left alone.
template <typename Use>
auto with_compilation(const CpuTarget& target, const ir::Kernel& kernel,
                      const planner::Schedule& schedule, const Use& use) {
  auto compilation = std::make_unique<Compilation>(target, kernel, schedule);
  try {
    return use(*compilation);
  } catch (...) {
    static_cast<void>(compilation.release());  // NOLINT(bugprone-unused-return-value)
    throw;
  }
}

std::string heading(std::string_view comment, const ir::Kernel& kernel,
                    const planner::Schedule& schedule) {
  return ir::cat(comment, " ", ir::skeleton_name(kernel), ": ", schedule.method, "\n", comment, " ",
                 to_string(schedule.tiling), "\n");
}

}  // namespace

std::string code_key(const CpuTarget& target, const ir::Kernel& kernel,
                     const planner::Schedule& schedule) {
  // The caches' sizes reach the code only through the variant.
  return ir::cat("cpu ", target.arch, " ", target.model, " ", target.features, " ",
                 target.vector_bytes, " ", target.vector_registers, " ", target.fma, " ",
                 target.bf16_dot, "\n", schedule.variant, "\n", kernel.key);
}

std::string compile_kernel(const CpuTarget& target, const ir::Kernel& kernel,
                           const planner::Schedule& schedule) {
  return with_compilation(target, kernel, schedule, [](Compilation& compilation) {
    return compilation.emit(LLVMObjectFile);
  });
}

}  // namespace cpu

std::vector<Artifact> cpu_artifacts(const Target& target, const ir::Kernel& kernel,
                                    const planner::Schedule& schedule,
                                    ir::Parameters /*parameters*/) {
  return cpu::with_compilation(target.cpu, kernel, schedule, [&](cpu::Compilation& compilation) {
    std::vector<Artifact> artifacts;
    artifacts.push_back({".ll", cpu::heading(";", kernel, schedule) + compilation.text()});
    artifacts.push_back(
        {".s", cpu::heading("//", kernel, schedule) + compilation.emit(LLVMAssemblyFile)});
    return artifacts;
  });
}

}  // namespace andon::codegen
