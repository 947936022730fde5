// Tiles and shaders of products and attention, for GPUs that are not present.
#include <algorithm>
#include <map>

#include "codegen/vulkan/schedule/matmul_tilings.hpp"
#include "tests/shaders/offline.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {
namespace {

class OtherGpus : public OnOtherGpus {
 protected:
  void expect_valid(const std::vector<vulkan::Shader>& shaders) const {
    for (const vulkan::Shader& shader : shaders) {
      SCOPED_TRACE(shader.glsl.substr(0, shader.glsl.find('\n')));
      const std::int64_t bytes = shared_bytes(vulkan::compile_glsl(target.gpu, shader.glsl));
      EXPECT_EQ(bytes > 0, shader.name.empty());
      EXPECT_LE(bytes, target.gpu.shared_bytes);
      EXPECT_LE(shader.threads, target.gpu.max_workgroup_threads);
      if (shader.subgroup_size != 0) {
        EXPECT_EQ(shader.threads % shader.subgroup_size, 0);
      }
    }
  }
};
ANDON_ON_OTHER_GPUS(OtherGpus);

TEST_P(OtherGpus, EachSubgroupTakesOneTileAndTogetherTheyCoverTheWorkgroupsOnce) {
  for (const DType operand : {f32, f16, bf16}) {
    for (const Tiling& tiling :
         vulkan::candidate_tilings(target.gpu, {1, 1, 1, operand}, /*all=*/true)) {
      SCOPED_TRACE(to_string(tiling));
      const auto [m, n, k] = tiling.macro;
      const TileCalculator tiles(target, {m, n, k, operand}, tiling);
      EXPECT_EQ(tiles.count(TileLevel::midi) * target.gpu.subgroup_size,
                vulkan::thread_count(target.gpu, operand, tiling));
      std::vector<int> covered(static_cast<std::size_t>(m * n));
      for (std::int64_t i = 0; i < tiles.count(TileLevel::midi); ++i) {
        const Tile tile = tiles.midi_tile(tiles.macro_tile(0), i);
        for (std::int64_t e = 0; e < tile.rows * tile.columns; ++e) {
          ++covered[static_cast<std::size_t>((tile.row + e / tile.columns) * n + tile.column +
                                             e % tile.columns)];
        }
      }
      EXPECT_EQ(std::ranges::count(covered, 1), m * n);
    }
  }
}

TEST_P(OtherGpus, TheChosenTilingFitsAnyProblemAndUsesTheMatrixUnits) {
  Random random(7);
  for (int i = 0; i < 200; ++i) {
    const auto size = [&] { return random.integer(0, std::int64_t{1} << random.integer(0, 17)); };
    const TileProblem problem{size(), size(), size(), random.pick({f32, f16}),
                              random.integer(1, 9)};
    const Tiling tiling = choose_tiling(target, problem);
    EXPECT_NO_THROW(TileCalculator(target, problem, tiling)) << to_string(tiling);
    EXPECT_EQ(vulkan::fragment_of(target.gpu, problem.operand, tiling).has_value(),
              problem.operand == f16 && !target.gpu.matrix_shapes.empty());
  }
}

TEST_P(OtherGpus, MatmulShadersValidateAndFit) {
  for (const DType dtype : {f32, f16}) {
    const OneKernel any(product(dtype, "m", "n", "k"));
    for (const std::int64_t m : {1, 8, 256}) {
      expect_valid(any.shaders(target, {{"m", m}, {"n", 256}, {"k", 256}}));
    }
    expect_valid(any.shaders(target, {{"m", 70'000}, {"n", 70'000}, {"k", 64}}));
  }
  expect_valid(OneKernel(product(bf16, 4095, 4097, 4099)).shaders(target));
  expect_valid(OneKernel(product(f16, 1, 256, 8192)).shaders(target));
}

TEST_P(OtherGpus, AttentionShadersValidateAndFitAtAnyDepth) {
  for (const auto& [dtype, depth] : {std::pair{f32, 256}, {f16, 256}, {bf16, 20}}) {
    const OneKernel any(causal_attention(dtype, 32, "queries", "keys", depth));
    for (const std::int64_t queries : {1, 4096}) {
      expect_valid(any.shaders(target, {{"queries", queries}, {"keys", 4096}}));
    }
  }
  expect_valid(OneKernel(causal_attention(f16, 64, 40'000, 1 << 20, 64)).shaders(target));
}

TEST_P(OtherGpus, MatvecScatterAndSortShadersValidateAndFit) {
  std::vector graphs{gated_matvec(f16, 8192, 2048), first_ranks(i64, 64, 1 << 20, 1 << 20)};
  if (full_run()) {
    graphs.insert(graphs.end(),
                  {gated_matvec(f32, 70, 32'767), row_scatter(i64, 9000, 24),
                   row_scatter(f32, 1 << 20, 1 << 12), first_ranks(f32, 1, 9000, 50)});
  }
  for (const Graph& graph : graphs) {
    for (const vulkan::Shader& shader : OneKernel(graph).shaders(target)) {
      SCOPED_TRACE(shader.glsl.substr(0, shader.glsl.find('\n')));
      EXPECT_LE(shared_bytes(vulkan::compile_glsl(target.gpu, shader.glsl)),
                target.gpu.shared_bytes);
      EXPECT_LE(shader.threads, target.gpu.max_workgroup_threads);
    }
  }
}

TEST_P(OtherGpus, ASweepOfSizesNeedsAtMostEightVariantsAndEachHasOneText) {
  for (const Graph& graph :
       {product(f32, "n", 768, 768), product(f16, "n", 3072, 772), product(f16, "n", "n", "n"),
        product(f16, 1, "n", 4096), product(f32, 64, 64, "n"),
        causal_attention(f16, 12, "n", "n", 64), causal_attention(f32, "n", 1, "n", 128),
        causal_attention(f16, 8, 4, "n", 64), row_scatter(f32, "n", 24),
        first_ranks(f32, "n", "n", "n")}) {
    const OneKernel any(graph);
    std::map<std::string, std::vector<SizeValues>> sizes_by_variant;
    for (std::int64_t n = 1; n < 1 << 17; n += 1 + n / 8) {
      const SizeValues sizes{{"n", n}};
      sizes_by_variant[any.sized(target, sizes).schedule.variant].push_back(sizes);
    }
    EXPECT_LE(sizes_by_variant.size(), 8) << graph.to_text();
    for (const auto& [variant, sizes] : sizes_by_variant) {
      const auto first = any.shaders(target, sizes.front());
      const auto last = any.shaders(target, sizes.back());
      EXPECT_TRUE(std::ranges::equal(first, last, {}, &vulkan::Shader::glsl, &vulkan::Shader::glsl))
          << variant;
    }
  }
}

TEST(GpuTiles, WhatDoesNotFitIsRefusedByName) {
  const Target target = find_target("vulkan-plain");
  const auto refuses = [&](const Tiling& tiling, const std::string& why) {
    return fails([&] { TileCalculator(target, {512, 512, 512}, tiling); }, ErrorKind::input, {why});
  };
  EXPECT_TRUE(refuses({{128, 128, 128}, {32, 64, 128}, {8, 8, 1}}, "shared memory"));
  EXPECT_TRUE(refuses({{128, 128, 4}, {4, 8, 4}, {1, 1, 1}}, "threads"));
  EXPECT_TRUE(refuses({{128, 128, 4}, {128, 128, 4}, {32, 32, 1}}, "registers"));
  EXPECT_TRUE(refuses({{6, 64, 4}, {6, 64, 4}, {6, 4, 1}}, "multiples of 4"));
}

TEST(GpuTiles, TooLittleSharedMemoryIsALimitError) {
  Target target = find_target("vulkan-coopmat");
  target.gpu.shared_bytes = 256;
  for (const Graph& graph : {product(f16, 64, 64, 64), causal_attention(f16, 1, 64, 64, 64)}) {
    EXPECT_TRUE(
        fails([&] { OneKernel(graph).sized(target); }, ErrorKind::limit, {"shared memory"}));
  }
}

TEST(Workgroups, AreFoldedWithinEveryAxissLimitAndEachIsNumberedOnce) {
  GpuTarget target;
  target.max_workgroups = {7, 5, 3};
  for (std::int64_t count = 0; count < 400; ++count) {
    const vulkan::GpuPass pass{.workgroups = count};
    std::int64_t next = 0;
    for (const ir::Grid& grid : vulkan::make_grids(target, std::span(&pass, 1))) {
      const auto [x, y, z] = grid.groups;
      EXPECT_TRUE(x <= 7 && y <= 5 && z <= 3) << count;
      EXPECT_EQ(grid.first, next);
      EXPECT_GE(std::int64_t{x} * y * z, grid.end - grid.first);
      next = grid.end;
    }
    EXPECT_EQ(next, count);
  }
}

}  // namespace
}  // namespace andon::test
