// The CPU's thread pool, loaded code, packed weights and choice of schedules.
#include <sched.h>

#include <atomic>
#include <chrono>
#include <set>
#include <thread>

#include "andon/inspect.hpp"
#include "codegen/pipeline.hpp"
#include "engine/engine.hpp"
#include "engine/targets/choose_device.hpp"
#include "runtime/backend.hpp"
#include "runtime/cpu/affinity.hpp"
#include "runtime/cpu/loader.hpp"
#include "runtime/cpu/thread_pool.hpp"
#include "support/strings.hpp"
#include "tests/cpu/scenarios.hpp"
#include "tests/support/environment.hpp"

namespace andon::test {
namespace {

/// Whether each task ran once, and no two at a time with the same thread number.
bool runs_each_once(std::int64_t tasks, int threads) {
  std::vector<int> runs(tasks);
  std::vector<std::atomic<int>> inside(threads);
  std::atomic<bool> clash = false;
  runtime::parallel_for(tasks, threads, [&](int thread, std::int64_t first, std::int64_t end) {
    if (inside.at(thread)++ != 0) clash = true;
    for (std::int64_t task = first; task < end; ++task) ++runs[task];
    --inside[thread];
  });
  return !clash && runs == std::vector<int>(tasks, 1);
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int threads : {1, 2, 5}) {
    for (const std::int64_t tasks : {0, 1, 2, 7, 1000, 100'003}) {
      EXPECT_TRUE(runs_each_once(tasks, threads)) << tasks << " tasks on " << threads;
    }
  }
}

TEST(ThreadPool, ServesManyCallersAtOnce) {
  std::atomic<int> failures = 0;
  {
    std::vector<std::jthread> callers(4);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        for (int round = 0; round < 300; ++round) failures += runs_each_once(257, 3) ? 0 : 1;
      });
    }
  }
  EXPECT_EQ(failures, 0);
}

TEST(ThreadPool, WakesAWorkerThatHasGoneToSleep) {
  ASSERT_TRUE(runs_each_once(2, 2));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::atomic<int> arrived = 0;
  std::atomic<int> met = 0;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  // Each task waits for the other to begin.
  runtime::parallel_for(2, 2, [&](int, std::int64_t, std::int64_t) {
    for (++arrived; arrived < 2 && std::chrono::steady_clock::now() < deadline;) {
      std::this_thread::yield();
    }
    if (arrived == 2) ++met;
  });
  EXPECT_EQ(met, 2);
}

TEST(Affinity, AThreadLeavesATakenCoreAndKeepsItsAffinity) {
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  if (CPU_COUNT(&allowed) < 2) GTEST_SKIP() << "it needs two cores";
  // The system may move the thread back at once, but seldom does.
  int moves = 0;
  for (int attempt = 0; attempt < 20; ++attempt) {
    const int core = sched_getcpu();
    cpu_set_t taken{};
    CPU_SET(core, &taken);
    runtime::move_to_another_core(taken);
    if (sched_getcpu() != core) ++moves;
  }
  EXPECT_GT(moves, 10);
  runtime::move_to_another_core(allowed);  // There is nowhere to go.
  cpu_set_t after;
  ASSERT_EQ(sched_getaffinity(0, sizeof after, &after), 0);
  EXPECT_TRUE(CPU_EQUAL(&after, &allowed));
}

TEST(DefaultThreadCount, FollowsTheEnvironmentAndThenAffinity) {
  {
    const ScopedEnvironment seven("ANDON_NUM_THREADS", "7");
    EXPECT_EQ(runtime::default_thread_count(), 7);
  }
  for (const char* bad : {"0", "-2", "many", "3x"}) {
    const ScopedEnvironment value("ANDON_NUM_THREADS", bad);
    EXPECT_TRUE(fails(runtime::default_thread_count, ErrorKind::input, {"ANDON_NUM_THREADS", bad}));
  }
  const ScopedEnvironment unset("ANDON_NUM_THREADS", std::nullopt);
  std::jthread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(runtime::default_thread_count(), 1);
  }).join();
}

codegen::Compiled compiled_for(Trial& trial, const SizeValues& sizes = {}) {
  const Executable& executable = trial.executable();
  return engine::ExecutableAccess::engine(executable)
      .compiled_for(engine::in_port_order(executable.inputs(), trial.inputs(sizes)));
}

TEST(LoadedCode, GoesWithItsLastExecutable) {
  std::weak_ptr<const ir::Code> code;
  std::weak_ptr<const runtime::LoadedCode> loaded;
  {
    CpuTrial trial;
    trial.check(trial.input({77}) * 1.375);
    trial.run();
    code = compiled_for(trial).module->dispatches[0].code;
    loaded = runtime::load_code(*code.lock());
    EXPECT_FALSE(loaded.expired());
  }
  EXPECT_TRUE(code.expired());
  EXPECT_TRUE(loaded.expired());
}

TEST(LoadedCode, AnObjectThatIsNotOneIsAnError) {
  EXPECT_TRUE(fails([] { runtime::load_code({"junk", "", ir::CpuCode{"not an object"}}); },
                    ErrorKind::system, {"could not load"}));
}

TEST(CpuSchedule, SmallWorkStaysOnTheCallersThread) {
  CpuTrial trial;
  trial.check(softmax(trial.input({"rows", 64})));
  const auto threads_for = [&](std::int64_t rows) {
    const auto module = compiled_for(trial, {{"rows", rows}}).module;
    return std::get<ir::CpuWork>(module->dispatches[0].work).threads;
  };
  EXPECT_EQ(threads_for(16), 1);
  EXPECT_EQ(threads_for(4096), 3);
}

TEST(CpuSchedule, EachKernelTakesAtMostEightVariantsOverASweep) {
  CpuTrial trial;
  const Value x = trial.input({"n", 64});
  const Value scores = softmax(matmul(x, transpose(x)));
  trial.check(scores);
  trial.check(matmul(transpose(scores), matmul(x, trial.weight({64, 64}))));
  trial.check(attention(x, x, x, {.causal = true}));
  const auto plan = compiled_for(trial, {{"n", 1}}).sized->plan;
  std::vector<std::set<std::string>> variants(plan->steps.size());
  for (std::int64_t n = 1; n < 100'000; n += 1 + n / 64) {
    const auto sized = codegen::size_plan(plan, trial.executable().target(), {{{"n", n}}, 3});
    for (std::size_t i = 0; i < variants.size(); ++i) {
      if (!sized.steps[i].schedule.wide_offsets)
        variants[i].insert(sized.steps[i].schedule.variant);
    }
  }
  for (const auto& seen : variants) EXPECT_LE(seen.size(), 8U);
}

TEST(CpuMatmul, AnInputIsNeverPackedOnce) {
  CpuTrial trial;
  const Tensor b = Tensor::full(f32, {200, 200}, 1);
  trial.check(matmul(trial.input({20, 200}), trial.given(b)));
  trial.run();
  b.copy_from(random_tensor(f32, {200, 200}, 5));
  trial.run();
}

TEST(CpuMatmul, AGuardSeesAnOverflowInEachPartOfTheResult) {
  // The short depth stores from its register tiles, and the long one through memory.
  for (const std::int64_t depth : {3, 300}) {
    Graph graph;
    graph.output("y",
                 matmul(graph.input("a", f32, {15, depth}), graph.input("b", f32, {depth, 77})));
    const Executable product = compile(graph, {.device = "cpu"});
    for (const Dims& place : {Dims{0, 0}, Dims{0, 76}, Dims{14, 5}, Dims{14, 76}}) {
      const auto huge_at = [](std::int64_t index) {
        return [=](std::int64_t i) { return i == index ? 1e30 : 1; };
      };
      const TensorMap inputs{{"a", tabulate(f32, {15, depth}, huge_at(place[0] * depth))},
                             {"b", tabulate(f32, {depth, 77}, huge_at(place[1]))}};
      EXPECT_TRUE(fails([&] { product(inputs); }, ErrorKind::guard, {"+Inf", cat(place)}));
    }
  }
}

TEST(CpuMatmul, ForcedTilesAreUsedAndRight) {
  for (const Tiling& tiling : {Tiling{{24, 64, 20}, {12, 32, 10}, {3, 16, 5}},
                               Tiling{{2, 16, 1}, {1, 16, 1}, {1, 16, 1}}}) {
    CpuTrial trial;
    trial.target = find_target("host");
    trial.target->cpu.vector_registers = 32;
    trial.options.tiling = tiling;
    trial.check(matmul(trial.input({"m", 47}) * 2, transpose(trial.weight({101, 47}))));
    trial.check(matmul(trial.input({29, 33}), trial.input({33, "m"})));
    for (const std::int64_t m : {1, 53}) {
      trial.run({{"m", m}});
      for (const KernelInfo& kernel :
           describe(trial.executable(), trial.inputs({{"m", m}})).kernels) {
        EXPECT_TRUE(kernel.skeleton != "matmul" || kernel.tiles == tiling);
      }
    }
  }
}

TEST(CpuMatmul, TilesThatDoNotFitAreRefused) {
  const auto check = [](TileSize tile) {
    return [=] { TileCalculator(find_target("x86-64-v3"), {99, 99, 99}, {tile, tile, tile}); };
  };
  EXPECT_TRUE(fails(check({4, 12, 1}), ErrorKind::input, {"12 columns", "8 lanes"}));
  EXPECT_TRUE(fails(check({8, 16, 1}), ErrorKind::input, {"19 vector registers", "16"}));
}

TEST(CpuTarget, OneThatLlvmCannotUseIsAnError) {
  const auto dump_for = [](const CpuTarget& cpu) {
    return [=] {
      CpuTrial trial;
      trial.check(trial.input({4}) + 1);
      dump(trial.graph, {.cpu = cpu}, TemporaryFolder().path());
    };
  };
  EXPECT_TRUE(fails(dump_for({"x86-64", "z80"}), ErrorKind::input, {"z80"}));
  EXPECT_TRUE(fails(dump_for({"x86-64", "i386"}), ErrorKind::input, {"i386"}));
  EXPECT_TRUE(fails(dump_for({"x86-64", "x86-64-v2", "-sse2"}), ErrorKind::input, {"sse4.1"}));
  EXPECT_TRUE(fails(dump_for({"x86-64", "x86-64-v2", "+warp"}), ErrorKind::input, {"warp"}));
  EXPECT_TRUE(fails(dump_for({"mips", "r4000"}), ErrorKind::input, {"mips"}));
}

TEST(CpuTarget, TheHostRunsOnlyWhatItHasTheFeaturesFor) {
  const CpuTarget host = runtime::cpu_device().target.cpu;
  EXPECT_TRUE(engine::cpu_can_run(host));
  EXPECT_EQ(engine::cpu_can_run(find_target("x86-64-v4").cpu), host.vector_bytes == 64);
  EXPECT_EQ(engine::cpu_can_run(find_target("aarch64").cpu), host.arch == "aarch64");
}

}  // namespace
}  // namespace andon::test
