#include "codegen/cpu/emit/compile.hpp"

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
#include "codegen/cpu/emit/owned.hpp"
#include "codegen/cpu/emit/processors.hpp"
#include "codegen/cpu/emit/skeletons.hpp"
#include "ir/module/cpu_abi.hpp"
#include "support/match.hpp"
#include "support/strings.hpp"

namespace andon::codegen {
namespace cpu {
namespace {

/// The emitters write loops and vectors exactly as they should run, so LLVM's loop and vector
/// passes are left out. These passes only promote variables to registers, and remove or hoist
/// repeated work.
constexpr const char* kPasses =
    "function(mem2reg,early-cse,simplifycfg,loop-mssa(licm),early-cse,adce)";

/// Kernels compute in 32 bits. Where vectors have been widened for narrower types, these passes
/// narrow the arithmetic too, wherever that gives the same result.
constexpr const char* kNarrowingPasses =
    ",function(correlated-propagation,aggressive-instcombine,instcombine<no-verify-fixpoint>)";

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
    // The emitters interleave instructions so that their latencies overlap. LLVM's schedulers would
    // undo that and then spill, so they are off. So is its pass against store-forwarding stalls,
    // which fails on a masked access that has been folded to a plain one. These options are global,
    // but this copy of LLVM is private to Andon.
    const std::array options{"andon", "-enable-misched=false", "-enable-post-misched=false",
                             "-post-RA-scheduler=false", "-x86-disable-avoid-SFB"};
    LLVMParseCommandLineOptions(options.size(), options.data(), "");
    // The handler throws, since LLVM would abort the process if it returned.
    LLVMInstallFatalErrorHandler([](const char* reason) {
      fail(ErrorKind::internal, "internal error: LLVM could not compile a kernel: ", reason);
    });
    return true;
  }();
}

const char* triple_of(const CpuTarget& target) {
  if (target.arch == "x86-64") return "x86_64-unknown-linux-gnu";
  if (target.arch == "aarch64") return "aarch64-unknown-linux-gnu";
  fail(ErrorKind::input, "the CPU target's arch is '", target.arch,
       "'; expected 'x86-64' or 'aarch64'");
}

Owned<LLVMOpaqueTargetMachine> make_machine(const CpuTarget& target) {
  register_targets();
  check_processor(target, triple_of(target));
  LLVMTargetRef backend = nullptr;
  char* message = nullptr;
  const bool failed = LLVMGetTargetFromTriple(triple_of(target), &backend, &message) != 0;
  ensure(!failed, take_message(message));
  return {LLVMCreateTargetMachine(backend, triple_of(target), target.model.c_str(),
                                  target.features.c_str(), LLVMCodeGenLevelDefault, LLVMRelocPIC,
                                  LLVMCodeModelSmall),
          LLVMDisposeTargetMachine};
}

void emit_phase(FunctionBuilder& fn, int phase) {
  match(
      fn.kernel.body, [&](const ir::MapBody&) { emit_map(fn); },
      [&](const ir::ReduceBody&) { emit_reduce(fn, phase); },
      [&](const ir::ScanBody&) { emit_scan(fn); },
      [&](const ir::MatmulBody&) { emit_matmul(fn, phase); },
      [&](const ir::AttentionBody& body) {
        body.is_softmax() ? emit_attention(fn, phase) : emit_recomputed_scores(fn);
      },
      [&](const ir::MatvecBody&) { emit_matvec(fn); },
      [&](const ir::ScatterBody&) { emit_scatter(fn); },
      [&](const ir::SortBody&) { emit_sort(fn, phase); });
}

/// Emits one kernel's LLVM module, and verifies and simplifies it.
class Compilation {
 public:
  Compilation(const CpuTarget& target, const ir::Kernel& kernel, const CodeChoices& code)
      : machine_(make_machine(target)), builder_(target) {
    LLVMSetTarget(builder_.module(), triple_of(target));
    const Owned<LLVMOpaqueTargetData> layout(LLVMCreateTargetDataLayout(machine_.get()),
                                             LLVMDisposeTargetData);
    LLVMSetModuleDataLayout(builder_.module(), layout.get());
    const auto define = [&](const std::string& name,
                            const std::function<void(FunctionBuilder&)>& body) {
      const Type pointer{Kind::ptr};
      builder_.define(name, {pointer, pointer, pointer, {}, {}}, [&](const Regs& arguments) {
        FunctionBuilder fn(builder_, kernel, code, arguments);
        body(fn);
      });
    };
    for (int phase = 0; phase < code.phases; ++phase) {
      define(ir::cpu_abi::phase_symbol(phase), [&](FunctionBuilder& fn) {
        emit_phase(fn, phase);
        fn.write_guard_status();
      });
    }
    if (code.has_pack_function) define(ir::cpu_abi::kPackSymbol, emit_pack_function);
    verify();
    simplify();
  }

  std::string text() const { return take_message(LLVMPrintModuleToString(builder_.module())); }

  /// Runs the code generator. That changes the module, so call `text` first.
  std::string emit(LLVMCodeGenFileType type) {
    char* message = nullptr;
    LLVMMemoryBufferRef buffer = nullptr;
    const bool failed = LLVMTargetMachineEmitToMemoryBuffer(machine_.get(), builder_.module(), type,
                                                            &message, &buffer) != 0;
    ensure(!failed, "LLVM could not emit a kernel: ", take_message(message));
    const Owned<LLVMOpaqueMemoryBuffer> owner(buffer, LLVMDisposeMemoryBuffer);
    return {LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)};
  }

 private:
  void verify() const {
    char* message = nullptr;
    const bool failed = LLVMVerifyModule(builder_.module(), LLVMReturnStatusAction, &message) != 0;
    ensure(!failed, "a generated kernel is not valid LLVM IR: ", take_message(message));
  }

  void simplify() {
    const Owned<LLVMOpaquePassBuilderOptions> options(LLVMCreatePassBuilderOptions(),
                                                      LLVMDisposePassBuilderOptions);
    const std::string passes = cat(kPasses, builder_.was_widened() ? kNarrowingPasses : "");
    if (LLVMErrorRef error =
            LLVMRunPasses(builder_.module(), passes.c_str(), machine_.get(), options.get())) {
      const Owned<char> message(LLVMGetErrorMessage(error), LLVMDisposeErrorMessage);
      fail(ErrorKind::internal, "internal error: LLVM's passes failed: ", message.get());
    }
  }

  Owned<LLVMOpaqueTargetMachine> machine_;
  IrBuilder builder_;
};

/// Calls `use` on a new Compilation. LLVM is built without exceptions, so one that passes through
/// it runs no destructors, and its objects may then point into dead stack frames. After a failure
/// they are therefore leaked rather than destroyed.
template <typename Use>
auto with_compilation(const CpuTarget& target, const ir::Kernel& kernel, const CodeChoices& code,
                      const Use& use) {
  auto compilation = std::make_unique<Compilation>(target, kernel, code);
  try {
    return use(*compilation);
  } catch (...) {
    static_cast<void>(compilation.release());  // NOLINT(bugprone-unused-return-value)
    throw;
  }
}

std::string heading(std::string_view comment, const ir::Kernel& kernel, const Schedule& schedule) {
  return cat(comment, " ", ir::skeleton_name(kernel), ": ", schedule.method, "\n", comment, " ",
             to_string(schedule.tiling), "\n");
}

}  // namespace

std::string compile_kernel(const CpuTarget& target, const ir::Kernel& kernel,
                           const CodeChoices& code) {
  return with_compilation(target, kernel, code, [](Compilation& compilation) {
    return compilation.emit(LLVMObjectFile);
  });
}

}  // namespace cpu

std::vector<Artifact> cpu_artifacts(const Target& target, const ir::Kernel& kernel,
                                    const Schedule& schedule, ir::Parameters /*parameters*/) {
  return cpu::with_compilation(
      target.cpu, kernel, schedule.cpu->code, [&](cpu::Compilation& compilation) {
        std::vector<Artifact> artifacts;
        artifacts.push_back({".ll", cpu::heading(";", kernel, schedule) + compilation.text()});
        artifacts.push_back(
            {".s", cpu::heading("//", kernel, schedule) + compilation.emit(LLVMAssemblyFile)});
        return artifacts;
      });
}

}  // namespace andon::codegen
