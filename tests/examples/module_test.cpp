// The Module: its printer and verifier, and that the runtime needs nothing else.
#include <cstdio>
#include <filesystem>
#include <functional>

#include "codegen/pipeline.hpp"
#include "support/file_io.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

ir::Module module_of(const Graph& graph, std::string_view target_name, GuardMode guard) {
  const Target target = find_target(target_name);
  codegen::Compiler compiler(*ir::GraphAccess::graph(graph), {.guard = guard}, target,
                             codegen::uncached_code(target));
  return *compiler.compile({}, {}).module;
}

Graph softmax_of_product() {
  Graph graph;
  const Value w = graph.weight("w", f32, {64, 64});
  graph.output("y", softmax(matmul(graph.input("x", f32, {32, 64}), w)));
  return graph;
}

TEST(Module, RunsInAProgramThatLinksNoCompiler) {
  Graph graph;
  graph.output("y", graph.input("x", f32, {8}) * 2 + 1);
  const TemporaryFolder folder;
  const std::string code = folder.path() + "/code";
  write_file(code,
             ir::serialise(module_of(graph, "host", GuardMode::off).dispatches[0].code->binary));

  const auto program =
      std::filesystem::canonical("/proc/self/exe").replace_filename("runtime_alone");
  FILE* output = popen((program.string() + " " + code).c_str(), "r");
  ASSERT_NE(output, nullptr);
  std::string printed;
  read_all(fileno(output), printed, 1000);
  EXPECT_EQ(pclose(output), 0);
  EXPECT_EQ(printed, "1 3 5 7 9 11 13 15 ");
}

TEST(Module, PrintsItsBuffersCodeAndDispatches) {
  const std::string cpu = ir::print(module_of(softmax_of_product(), "x86-64-v3", GuardMode::on));
  for (const char* part : {"buffer b0: input 0 x, 8192 bytes", "buffer b3: arena + 0, 8192 bytes",
                           "code c0: matmul", "packs b1 once", "dispatch 1: c1, waits"}) {
    EXPECT_NE(cpu.find(part), std::string::npos) << part << " is not in\n" << cpu;
  }
  const std::string gpu = ir::print(module_of(softmax_of_product(), "vulkan-plain", GuardMode::on));
  for (const char* part : {"shader main: ", "shader 0 pass 0: workgroups 0 to", "status words 0"}) {
    EXPECT_NE(gpu.find(part), std::string::npos) << part << " is not in\n" << gpu;
  }
}

TEST(Module, TheVerifierFindsWhatIsOutOfPlace) {
  const ir::Module good = module_of(softmax_of_product(), "x86-64-v3", GuardMode::on);
  const auto refused = [&](const std::function<void(ir::Module&)>& damage, const char* words) {
    ir::Module module = good;
    damage(module);
    return fails([&] { ir::verify(module); }, ErrorKind::internal, {words});
  };
  EXPECT_TRUE(refused([](ir::Module& m) { m.arena_bytes = 16; }, "has no place"));
  EXPECT_TRUE(refused([](ir::Module& m) { m.status_words = 0; }, "status words"));
  EXPECT_TRUE(refused([](ir::Module& m) { m.dispatches[0].code = nullptr; }, "no code"));
  EXPECT_TRUE(refused([](ir::Module& m) { m.dispatches[1].buffers[0] = {0, true}; }, "writes to"));
  EXPECT_TRUE(refused([](ir::Module& m) { m.dispatches[1].buffers[0].buffer = 9; }, "not there"));
}

}  // namespace
}  // namespace andon::test
