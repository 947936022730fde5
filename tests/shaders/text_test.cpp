// Generated GLSL, and the files that go with it.
#include <algorithm>
#include <thread>

#include "codegen/artifact.hpp"
#include "codegen/vulkan/emit/glsl_text.hpp"
#include "tests/shaders/offline.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {
namespace {

bool holds(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

TEST(Glsl, NamesValuesAfterTheGraphsAndSaysWhatItFuses) {
  Graph graph;
  const Value x = graph.input("hidden.states", f16, {64, 64});
  const Value w = graph.input("Dense/kernel:0", f16, {64, 64});
  graph.output("y", tanh(matmul(x, w)).named("squashed"));
  const std::string glsl = OneKernel(graph).shaders(find_target("vulkan-coopmat")).front().glsl;
  const std::string heading = glsl.substr(0, glsl.find("#version"));
  EXPECT_TRUE(holds(heading, "matmul") && holds(heading, "tanh")) << heading;
  for (const char* name : {"hidden_states_", "dense_kernel_0_", "squashed_"}) {
    EXPECT_TRUE(holds(glsl, name)) << name;
  }
  for (const char* unused : {"#if", "$", "floor_div", "bf16"}) {
    EXPECT_FALSE(holds(glsl, unused)) << unused;
  }
}

TEST(Glsl, RoundingForALaterProductIsNotCalledAProduct) {
  Graph graph;
  graph.output("y",
               matmul(softmax(graph.input("x", f32, {64, 64})), graph.input("w", f32, {64, 8})));
  const ir::Plan plan = codegen::make_plan(
      codegen::prepare_graph(*ir::GraphAccess::graph(graph), {.precision = Precision::f16}));
  EXPECT_EQ(plan.steps.at(0).kernel->ops, std::vector<std::string>{"softmax"});
}

TEST(Glsl, AnyLabelCompiles) {
  const Target target = find_target("vulkan-plain");
  for (const std::string& label :
       {std::string("main"), std::string("gl_Position"), std::string("__"), std::string("9 lives"),
        std::string("a\n#error b"), std::string("ends\\"), std::string("*/ $t {0}"),
        std::string("\xe5\x90\x8d\xe5\x89\x8d"), std::string(5000, 'x')}) {
    Graph graph;
    graph.set_source({.op = label});
    const Value x = graph.input(label, f32, {16, 16});
    graph.output(label + "!", exp(matmul(x, x)).named(label + "?"));
    EXPECT_NO_THROW(vulkan::compile_glsl(target.gpu, OneKernel(graph).shaders(target)[0].glsl))
        << label;
  }
}

TEST(Glsl, AsksToKeepNanAndInfOnlyWhereTheDeviceCan) {
  Target target = find_target("vulkan-plain");
  const OneKernel kernel(product(f32, 16, 16, 16));
  for (const bool can : {true, false}) {
    target.gpu.preserves_inf_nan = can;
    const auto spirv = vulkan::compile_glsl(target.gpu, kernel.shaders(target).front().glsl);
    EXPECT_EQ(holds(vulkan::disassemble(spirv), "SignedZeroInfNanPreserve 32"), can);
  }
}

TEST(Glsl, IndicesAreWideOnlyWhenTheyMustBe) {
  const Target target = find_target("vulkan-plain");
  const OneKernel kernel(product(f32, "m", 64, 64));
  EXPECT_TRUE(holds(kernel.shaders(target, {{"m", 1000}})[0].glsl, "#define Index int\n"));
  EXPECT_TRUE(holds(kernel.shaders(target, {{"m", 1 << 26}})[0].glsl, "#define Index int64_t\n"));
}

TEST(Glsl, ConditionalsKeepOnlyTheFirstBranchThatHolds) {
  EXPECT_EQ(vulkan::resolve_conditionals(
                "#if NO\na\n#if YES\nb\n#endif\n#elif !NO\nc\n#elif YES\nd\n#else\ne\n#endif\nf\n",
                {{"NO", 0}, {"YES", 2}}),
            "c\nf\n");
}

TEST(Glsl, AnUnknownConditionIsAnInternalErrorEvenInABranchThatIsNotTaken) {
  for (const char* glsl : {"#if TYPO\n#endif\n", "#if !TYPO\n#endif\n", "#ifdef TYPO\n#endif\n",
                           "#if YES\n#elif TYPO\n#endif\n", "#if YES && TYPO\n#endif\n",
                           "#if !YES\n#if TYPO\n#endif\n#endif\n"}) {
    EXPECT_TRUE(fails([&] { vulkan::resolve_conditionals(glsl, {{"YES", 1}}); },
                      ErrorKind::internal, {"TYPO"}))
        << glsl;
  }
}

TEST(Glsl, UnbalancedConditionalsAreAnInternalError) {
  for (const char* glsl : {"#if YES\n", "#else\n", "#endif\n"}) {
    EXPECT_TRUE(fails([&] { vulkan::resolve_conditionals(glsl, {{"YES", 1}}); },
                      ErrorKind::internal, {"#if"}))
        << glsl;
  }
}

TEST(Spirv, BadSourceIsAnInternalErrorWithTheCompilersMessage) {
  EXPECT_TRUE(fails([] { vulkan::compile_glsl({}, "#version 460\nvoid main() { missing(); }"); },
                    ErrorKind::internal, {"missing"}));
}

TEST(Spirv, ManyThreadsCompileTheSameWords) {
  const Target target = find_target("vulkan-coopmat");
  const std::string glsl = OneKernel(product(f16, 70, 70, 70)).shaders(target).front().glsl;
  std::vector<std::vector<std::uint32_t>> results(6);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (auto& result : results) {
      threads.emplace_back([&] { result = vulkan::compile_glsl(target.gpu, glsl); });
    }
  }
  EXPECT_EQ(std::ranges::count(results, vulkan::compile_glsl(target.gpu, glsl)), 6);
}

TEST(Artifacts, DescribeEveryShaderAndDispatchOfASplitProduct) {
  const Target target = find_target("vulkan-plain");
  const OneKernel kernel(product(f32, 32, 32, "k"));
  const codegen::SizedStep step = kernel.sized(target, {{"k", 100'001}});
  const auto artifacts =
      codegen::vulkan_artifacts(target, kernel.kernel(), step.schedule, step.parameters);
  std::string suffixes;
  for (const codegen::Artifact& artifact : artifacts) suffixes += artifact.suffix + ' ';
  EXPECT_EQ(suffixes, ".comp .spv .spvasm .merge.comp .merge.spv .merge.spvasm .launch.json ");
  const std::string& launch = artifacts.back().content;
  for (const std::string& part :
       {std::string("\"value\": 100001"), std::string("\"barrier_before\": true"),
        std::string("\"name\": \"a\""),
        "\"bytes\": " + std::to_string(step.schedule.workspace_bytes)}) {
    EXPECT_TRUE(holds(launch, part)) << part << " in " << launch;
  }
}

}  // namespace
}  // namespace andon::test
