// The GPU schedulers' candidates, and how their workgroups cover the tile calculator's tiles.
#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include "codegen/vulkan/schedule/candidates.hpp"
#include "tests/shaders/offline.hpp"
#include "tests/support/environment.hpp"

namespace andon::test {
namespace {

class Schedules : public OnOtherGpus {};
ANDON_ON_OTHER_GPUS(Schedules);

Graph unary(DType dtype, const Shape& shape, Value (*build)(const Value&)) {
  Graph graph;
  graph.output("y", build(graph.input("x", dtype, shape)));
  return graph;
}

/// A kernel for each method of each skeleton. Their one named size is "n".
std::vector<Graph> every_method() {
  return {unary(f16, {7, "n"}, [](const Value& x) { return exp(x); }),
          unary(f32, {99, "n"}, [](const Value& x) { return transpose(x); }),
          unary(f32, {"n", 1000}, [](const Value& x) { return softmax(x); }),
          unary(f32, {3, "n"}, [](const Value& x) { return softmax(x); }),
          unary(f32, {"n", 64}, [](const Value& x) { return max(x, 0); }),
          unary(f32, {"n"}, [](const Value& x) { return cumsum(x); }),
          product(f32, "n", 768, 768),
          product(f16, "n", 3072, 1027),
          product(f16, 24, 24, "n"),
          causal_attention(f16, 12, "n", "n", 64),
          causal_attention(f32, 4, 1, "n", 128),
          gated_matvec(f16, 300, 2048),
          row_scatter(f32, "n", 24),
          first_ranks(f32, 3, "n", "n"),
          first_ranks(i64, "n", 9000, 50)};
}

TEST_P(Schedules, TheDefaultIsTheCheapestCandidateAndEveryOtherCanBeRealized) {
  for (const Graph& graph : every_method()) {
    const OneKernel any(graph);
    for (const std::int64_t n : {1, 600, 20'001}) {
      SCOPED_TRACE(graph.to_text() + " at " + std::to_string(n));
      const codegen::SizedStep step = any.sized(target, {{"n", n}});
      const codegen::ScheduleRequest request{target, any.kernel(), step.parameters,
                                             step.schedule.wide_offsets};
      const std::vector<vulkan::Candidate> candidates = vulkan::candidates(request);
      ASSERT_FALSE(candidates.empty());
      const auto cheapest = std::ranges::min_element(
          candidates, {}, [&](const auto& each) { return vulkan::cost(request, each); });
      const codegen::Schedule realized = vulkan::realize(request, *cheapest);
      EXPECT_EQ(realized.variant, step.schedule.variant);
      EXPECT_EQ(realized.gpu->arguments, step.schedule.gpu->arguments);
      for (const vulkan::Candidate& candidate : candidates) {
        EXPECT_EQ(std::ranges::count(candidates, candidate), 1);
        EXPECT_NO_THROW(vulkan::realize(request, candidate));
      }
    }
  }
}

TEST(Candidates, EveryOneCompilesAndFits) {
  ANDON_FULL_ONLY();
  const Target target = find_target("vulkan-coopmat");
  for (const Graph& graph : every_method()) {
    const OneKernel any(graph);
    const codegen::SizedStep step = any.sized(target, {{"n", 600}});
    const codegen::ScheduleRequest request{target, any.kernel(), step.parameters};
    for (const vulkan::Candidate& candidate : vulkan::candidates(request)) {
      const codegen::Schedule schedule = vulkan::realize(request, candidate);
      for (const vulkan::Shader& shader :
           vulkan::generate_shaders(target, any.kernel(), schedule)) {
        EXPECT_LE(shader.threads, target.gpu.max_workgroup_threads);
        EXPECT_LE(shared_bytes(vulkan::compile_glsl(target.gpu, shader.glsl)),
                  target.gpu.shared_bytes)
            << schedule.method << ' ' << to_string(schedule.tiling);
      }
    }
  }
}

TEST(Candidates, SplitsThatAreCompiledInChangeTheVariant) {
  const Target target = find_target("vulkan-plain");
  const OneKernel kernel(product(f32, 32, 32, 4096));
  const codegen::ScheduleRequest request{target, kernel.kernel(), {}};
  auto two = std::get<vulkan::MatmulCandidate>(vulkan::candidates(request).front());
  auto four = two;
  two.splits = 2;
  four.splits = 4;
  EXPECT_NE(vulkan::realize(request, two).variant, vulkan::realize(request, four).variant);
}

// As `grouped_order` in shaders/common/tile_order.glsl.
std::pair<std::int64_t, std::int64_t> grouped_order(std::int64_t number, std::int64_t rows,
                                                    std::int64_t columns) {
  constexpr std::int64_t kGroupRows = 16;
  const std::int64_t first = number / (kGroupRows * columns) * kGroupRows;
  const std::int64_t within = number - first * columns;
  const std::int64_t height = std::min(kGroupRows, rows - first);
  return {first + within % height, within / height};
}

/// The workgroups of the main shader, which is the first.
std::int64_t main_workgroups(const codegen::Schedule& schedule) {
  return std::ranges::find(schedule.gpu->passes, 0, &vulkan::GpuPass::shader)->workgroups;
}

std::int64_t steps_of(std::int64_t extent, std::int64_t size) { return (extent + size - 1) / size; }

/// How often each batch entry, first row, first column and first K is visited.
using Visits = std::map<std::array<std::int64_t, 4>, int>;

/// One visit to each K block of each macro tile.
Visits each_tile_once(const TileProblem& problem, const Tiling& tiling) {
  const TileCalculator tiles(problem, tiling);
  Visits visits;
  for (std::int64_t batch = 0; batch < problem.batch; ++batch) {
    for (std::int64_t i = 0; i < tiles.count(TileLevel::macro); ++i) {
      const Tile tile = tiles.macro_tile(i);
      for (std::int64_t block = 0; block < tiles.k_blocks(); ++block) {
        // With these strides, A's offset is the block's first K.
        ++visits[{batch, tile.row, tile.column, tiles.k_block(tile, block, {0, 1}, {}).a_offset}];
      }
    }
  }
  return visits;
}

TEST_P(Schedules, AMatmulsWorkgroupsCoverEachTileAndKBlockOnce) {
  for (const TileProblem& problem : std::vector<TileProblem>{{1, 37, 9001, f32, 2},
                                                             {19, 21, 3001, f16, 3},
                                                             {2500, 300, 70, f32, 2},
                                                             {515, 517, 130, f16, 2}}) {
    Graph graph;
    graph.output("c",
                 matmul(graph.input("a", problem.operand, {problem.batch, problem.m, problem.k}),
                        graph.input("b", problem.operand, {problem.batch, problem.k, problem.n})));
    const OneKernel one(graph);
    const codegen::Schedule schedule = one.sized(target).schedule;
    SCOPED_TRACE(schedule.method + ' ' + to_string(schedule.tiling));
    const auto [m, n, k] = schedule.tiling.macro;
    const std::int64_t per_split = schedule.gpu->arguments[vulkan::ProductCode::kBlocksPerSplit];
    // The kernel's own extents, since lowering may have swapped m and n.
    const ir::MatmulAxes axes(one.kernel());
    const auto extent = [&](int axis) {
      return one.kernel().extents[static_cast<std::size_t>(axis)].value;
    };
    const TileProblem lowered{extent(axes.m), extent(axes.n), extent(axes.k), problem.operand,
                              problem.batch};

    // As `find_task` in shaders/matmul/task.glsl.
    const std::int64_t rows = steps_of(lowered.m, m);
    const std::int64_t columns = steps_of(lowered.n, n);
    Visits visits;
    for (std::int64_t workgroup = 0; workgroup < main_workgroups(schedule); ++workgroup) {
      const std::int64_t slice = workgroup / (rows * columns);
      const auto [row, column] = grouped_order(workgroup % (rows * columns), rows, columns);
      const std::int64_t first = slice / lowered.batch * per_split;
      const std::int64_t end = std::min(first + per_split, steps_of(lowered.k, k));
      EXPECT_LT(first, end) << "an idle workgroup";
      for (std::int64_t block = first; block < end; ++block) {
        ++visits[{slice % lowered.batch, row * m, column * n, block * k}];
      }
    }
    EXPECT_TRUE(visits == each_tile_once(lowered, schedule.tiling));
  }
}

TEST_P(Schedules, AnAttentionsWorkgroupsCoverEachTileOfQueriesAndKeysOnce) {
  for (const TileProblem& problem : std::vector<TileProblem>{
           {1, 5000, 64, f16, 3}, {700, 900, 32, f32, 18}, {130, 1100, 64, f16, 2}}) {
    const Graph graph = causal_attention(problem.operand, problem.batch, problem.m, problem.n,
                                         static_cast<int>(problem.k));
    const OneKernel one(graph);
    const codegen::Schedule schedule = one.sized(target).schedule;
    SCOPED_TRACE(schedule.method + ' ' + to_string(schedule.tiling));
    const auto [m, n, k] = schedule.tiling.macro;
    const std::int64_t per_split = schedule.gpu->arguments[vulkan::ProductCode::kBlocksPerSplit];
    const bool causal = std::get<ir::AttentionBody>(one.kernel().body).causal_offset.has_value();

    // As `find_task` in shaders/attention/task.glsl, before it skips the keys that are masked.
    const std::int64_t tiles = steps_of(problem.m, m);
    Visits visits;
    for (std::int64_t workgroup = 0; workgroup < main_workgroups(schedule); ++workgroup) {
      const std::int64_t number = workgroup % (tiles * problem.batch);
      auto [batch, tile] = std::pair{number / tiles, number % tiles};
      if (causal) {
        std::tie(batch, tile) = grouped_order(number, problem.batch, tiles);
        tile = tiles - 1 - tile;
      }
      const std::int64_t first = workgroup / (tiles * problem.batch) * per_split * n;
      const std::int64_t end = std::min(first + per_split * n, problem.n);
      EXPECT_LT(first, end) << "an idle workgroup";
      for (std::int64_t key = first; key < end; key += n) {
        for (std::int64_t depth = 0; depth < problem.k; depth += k)
          ++visits[{batch, tile * m, key, depth}];
      }
    }
    EXPECT_TRUE(visits == each_tile_once(problem, schedule.tiling));
  }
}

}  // namespace
}  // namespace andon::test
