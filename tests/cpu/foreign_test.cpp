// Code for processors other than the host's. AVX-512 code is compiled and its assembly inspected,
// and AArch64 code is run under qemu-user.
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "codegen/artifact.hpp"
#include "codegen/cpu/emit/compile.hpp"
#include "codegen/cpu/schedule/choices.hpp"
#include "ir/module/cpu_abi.hpp"
#include "support/checked.hpp"
#include "support/strings.hpp"
#include "tests/cpu/scenarios.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/quantized.hpp"

namespace andon::test {
namespace {

std::string assembly(const Trial& trial, const Target& target, const SizeValues& sizes = {}) {
  const codegen::SizedPlan sized = schedule_trial(trial, target, sizes);
  std::string text;
  for (std::size_t i = 0; i < sized.steps.size(); ++i) {
    const codegen::SizedStep& step = sized.steps[i];
    if (step.skipped) continue;
    text +=
        codegen::cpu_artifacts(target, *sized.plan->steps[i].kernel, step.schedule, step.parameters)
            .back()
            .content;
  }
  return text;
}

int count(const std::string& text, const std::string& word) {
  int found = 0;
  for (auto at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++found;
  return found;
}

/// The text of the function `name`.
std::string function(const std::string& text, const std::string& name) {
  const std::size_t start = text.find("\n" + name + ":");
  if (start == std::string::npos) return "";
  return text.substr(start, text.find(".Lfunc_end", start) - start);
}

Target avx512_with_bf16() {
  Target target = find_target("x86-64-v4");
  target.cpu.features = "+avx512bf16";
  target.cpu.bf16_dot = true;
  return target;
}

TEST(Avx512, AProductKeepsItsTileInRegisters) {
  CpuTrial trial;
  trial.check(matmul(trial.input({240, 256}), trial.input({256, 256})));
  const std::string tile = function(assembly(trial, find_target("x86-64-v4")), "tile6x64");
  EXPECT_EQ(count(tile, "vfmadd"), 4 * 24) << tile;
  EXPECT_GT(count(tile, "%zmm"), 4 * 24);
  EXPECT_EQ(count(tile, "64-byte Spill"), 0) << tile;
}

TEST(Avx512, ABf16ProductTakesTheDotInstruction) {
  CpuTrial trial;
  trial.check(matmul(trial.input({240, 256}, bf16), trial.input({256, 256}, bf16)));
  const std::string tile = function(assembly(trial, avx512_with_bf16()), "tile6x64");
  EXPECT_EQ(count(tile, "vdpbf16ps"), 4 * 24) << tile;
  EXPECT_EQ(count(tile, "64-byte Spill"), 0) << tile;
}

TEST(Avx512, ATailOfAnyLengthTakesAMaskRegister) {
  CpuTrial trial;
  trial.check(trial.input({"n"}, f16) * 2);
  EXPECT_GT(count(assembly(trial, find_target("x86-64-v4"), {{"n", 5}}), "{%k"), 0);
}

TEST(AmxCode, EachKindOfProductTakesItsInstructionAndReleasesTheTiles) {
  const auto expect_instruction = [](const Trial& trial, const char* instruction) {
    const std::string text = assembly(trial, find_target("x86-64-amx"));
    EXPECT_GE(count(text, instruction), 4) << instruction;
    EXPECT_EQ(count(text, "tilerelease"), 1) << instruction;
  };
  CpuTrial product;
  product.check(matmul(product.input({64, 64}, bf16), product.input({64, 64}, bf16)));
  expect_instruction(product, "tdpbf16ps");
  CpuTrial heads;
  const Value x = heads.input({64, 64}, bf16);
  heads.check(attention(x, x, x));
  expect_instruction(heads, "tdpbf16ps");
  CpuTrial bytes;
  const Value w = bytes.graph.weight("w", random_quantized("u8_g64", {32, 64}, 1));
  bytes.check(matmul(cast(bytes.input({32, 64}, i8), f32), transpose(w)));
  expect_instruction(bytes, "tdpbsud");
}

TEST(IntegerDots, EachProcessorTakesItsOwnInstruction) {
  CpuTrial trial;
  trial.options.precision = Precision::i8;
  const Value w = trial.graph.weight("w", random_quantized("q4_0", {32, 64}, 1));
  trial.check(matmul(trial.input({1, 64}), transpose(w)));
  EXPECT_GT(count(assembly(trial, find_target("x86-64-v3")), "vpmaddubsw"), 0);
  for (const auto& [name, feature, instruction] : {std::tuple{"x86-64-v3", "avxvnni", "vpdpbusd"},
                                                   {"x86-64-v4", "avx512vnni", "vpdpbusd"},
                                                   {"aarch64", "dotprod", "sdot"}}) {
    Target target = find_target(name);
    target.cpu.features = cat('+', feature);
    target.cpu.integer_dot = true;
    EXPECT_GT(count(assembly(trial, target), instruction), 0) << feature;
  }
}

/// Runs a plan's AArch64 code. All memory is one file, which each call maps at the same address.
class Emulator {
 public:
  explicit Emulator(Target target) : target_(std::move(target)) {
    std::ofstream(file("start.s")) << R"(
      .globl _start
      _start:  // mmap(kBase, 4 GiB, read and write, shared and fixed, standard input, 0)
      mov x0, #0x1000000000; mov x1, #0x100000000; mov x2, #3; mov x3, #0x11; mov x4, #0; mov x5, #0
      mov x8, #222; svc #0
      mov x9, x0; ldp x0, x1, [x9]; ldp x2, x3, [x9, #16]; ldr x4, [x9, #32]; bl entry
      mov x0, #0; mov x8, #93; svc #0
    )";
    shell("llvm-mc -triple=aarch64 -filetype=obj start.s -o start.o");
  }

  TensorMap run(const codegen::SizedPlan& sized, const TensorMap& inputs) {
    const ir::Plan& plan = *sized.plan;
    image_.assign(kHeaderWords * sizeof(std::int64_t), '\0');
    const std::int64_t arena = place(nullptr, sized.scratch_bytes);
    const std::vector<std::uint32_t> clear(plan.status_words);
    const std::int64_t status = place(clear.data(), 4 * std::int64_t{plan.status_words});
    Dims addresses;
    for (std::size_t i = 0; i < plan.buffers.size(); ++i) {
      const codegen::SizedBuffer& buffer = sized.buffers[i];
      addresses.push_back(plan.buffers[i].kind == ir::BufferKind::scratch
                              ? arena + buffer.offset
                              : place(content(plan, plan.buffers[i], inputs), buffer.bytes));
    }
    for (std::size_t i = 0; i < plan.steps.size(); ++i) {
      const codegen::SizedStep& step = sized.steps[i];
      if (step.skipped) continue;
      Dims pointers{status + 4 * std::int64_t{plan.steps[i].first_status},
                    arena + step.workspace_offset, place(nullptr, step.schedule.cpu->packed_bytes)};
      for (const int buffer : plan.steps[i].buffers) pointers.push_back(addresses[buffer]);
      run_step(*plan.steps[i].kernel, step.schedule, pointers);
    }
    EXPECT_EQ(image_.substr(status - kBase, 4 * clear.size()), std::string(4 * clear.size(), '\0'))
        << "a guard tripped";
    TensorMap outputs;
    for (std::size_t i = 0; i < plan.buffers.size(); ++i) {
      const ir::Buffer& buffer = plan.buffers[i];
      if (buffer.kind != ir::BufferKind::output) continue;
      const Tensor output =
          Tensor::empty(plan.graph.nodes[buffer.node].dtype, sized.buffers[i].shape);
      std::memcpy(output.data(), &image_[addresses[i] - kBase], sized.buffers[i].bytes);
      outputs[plan.graph.outputs[buffer.port].name] = output;
    }
    return outputs;
  }

 private:
  static constexpr std::int64_t kBase = 0x1000000000;
  static constexpr std::size_t kHeaderWords = 5;  // An Entry's arguments.

  std::string file(const std::string& name) const { return folder_.path() + "/" + name; }
  void shell(const std::string& command) const {
    ASSERT_EQ(std::system(cat("cd '", folder_.path(), "' && ", command).c_str()), 0) << command;
  }

  static const void* content(const ir::Plan& plan, const ir::Buffer& buffer,
                             const TensorMap& inputs) {
    const ir::Node& node = plan.graph.nodes[buffer.node];
    if (buffer.kind == ir::BufferKind::constant) return node.data->data();
    return buffer.kind == ir::BufferKind::output ? nullptr : inputs.at(node.name).data();
  }

  /// Adds memory to the image, and gives its address. With no `data` it is filled with NaNs.
  std::int64_t place(const void* data, std::int64_t bytes) {
    const std::int64_t offset = round_up(std::ssize(image_), 256);
    image_.resize(offset + bytes, '\xff');
    if (data != nullptr) std::memcpy(&image_[offset], data, bytes);
    return kBase + offset;
  }
  std::int64_t place(const Dims& words) { return place(words.data(), 8 * std::ssize(words)); }

  void run_step(const ir::Kernel& kernel, const codegen::Schedule& schedule, const Dims& pointers) {
    const codegen::cpu::CpuChoices& choices = *schedule.cpu;
    std::ofstream(file("kernel.o"), std::ios::binary)
        << codegen::cpu::compile_kernel(target_.cpu, kernel, choices.code);
    const Dims header{place(pointers), place(choices.arguments),
                      pointers[ir::cpu_abi::kSharedSlot] + choices.shared_bytes, 0, choices.tasks};
    std::memcpy(image_.data(), header.data(), kHeaderWords * sizeof(std::int64_t));
    std::ofstream(file("image"), std::ios::binary) << image_;
    if (choices.packed_bytes > 0) call(ir::cpu_abi::kPackSymbol);
    for (int phase = 0; phase < choices.code.phases; ++phase)
      call(ir::cpu_abi::phase_symbol(phase));
    std::ifstream(file("image"), std::ios::binary).read(image_.data(), std::ssize(image_));
  }

  /// No library is linked, so this also shows that the kernel calls none.
  void call(const std::string& symbol) const {
    shell(cat("mold -m aarch64linux -static --defsym=entry=", symbol,
              " start.o kernel.o -o program && qemu-aarch64 -cpu max program 0<>image"));
  }

  Target target_;
  TemporaryFolder folder_;
  std::string image_;
};

class Foreign : public testing::TestWithParam<Scenario> {};
INSTANTIATE_TEST_SUITE_P(, Foreign, testing::ValuesIn(scenarios()),
                         testing::PrintToStringParamName());

TEST_P(Foreign, Avx512CodeCallsOnlyItsOwnTiles) {
  ANDON_FULL_ONLY();
  CpuTrial trial;
  GetParam().build(trial);
  const std::string text = assembly(trial, avx512_with_bf16(), GetParam().runs.back());
  EXPECT_GT(count(text, "%zmm"), 0);
  EXPECT_EQ(count(text, "\tcallq\t"), count(text, "\tcallq\ttile"));
}

TEST_P(Foreign, Aarch64CodeMatchesTheReferenceUnderQemu) {
  if (std::system("command -v qemu-aarch64 >/dev/null") != 0) {
    ASSERT_FALSE(in_ci()) << "qemu-aarch64 is missing";
    GTEST_SKIP() << "qemu-aarch64 is not on the PATH; Debian has it in qemu-user";
  }
  Target target = with_small_caches(find_target("aarch64"));
  target.cpu.features += ",+bf16,+dotprod";
  target.cpu.bf16_dot = target.cpu.integer_dot = true;
  CpuTrial trial;
  GetParam().build(trial);
  Emulator emulator(target);
  for (const SizeValues& sizes : GetParam().runs) {
    TensorMap given = trial.inputs(sizes);
    const TensorMap expected = reference_outputs(trial.graph, given);
    const codegen::SizedPlan sized = schedule_trial(trial, target, sizes);
    given.merge(weights_for(*sized.plan, trial));
    const TensorMap outputs = emulator.run(sized, given);
    for (const auto& [name, wanted] : expected) {
      EXPECT_TRUE(matches(outputs.at(name), wanted, usual_tolerance(wanted.dtype()))) << name;
    }
  }
}

}  // namespace
}  // namespace andon::test
