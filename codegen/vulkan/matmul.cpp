// The shaders of a matmul kernel.
#include <algorithm>

#include "codegen/planner/gpu_matmul.hpp"
#include "codegen/vulkan/product_writer.hpp"
#include "ir/strings.hpp"

namespace andon::codegen {
namespace {

using planner::MatmulChoices;
using planner::Side;

constexpr std::array<std::string_view, 2> kOperandNames{"a", "b"};

class MatmulWriter : public ProductWriter {
 public:
  MatmulWriter(const Target& target, const ir::Kernel& kernel, const planner::Schedule& schedule)
      : ProductWriter(target, kernel, schedule, ir::MatmulAxes(kernel).m),
        body_(std::get<ir::MatmulBody>(kernel.body)),
        choices_(static_cast<const MatmulChoices&>(*schedule.gpu)),
        tiling_(schedule.tiling),
        axes_(kernel) {
    axis("M", "M", axes_.m);
    axis("N", "N", axes_.n);
    axis("K", "K", axes_.k);
    define("TILE_M", tiling_.macro.m);
    define("TILE_N", tiling_.macro.n);
    define("TILE_K", tiling_.macro.k);
    for (std::size_t i = 0; i < kOperandNames.size(); ++i) {
      schedule_value(ir::cat(kOperandNames[i], "_packed_at"),
                     MatmulChoices::kPackedAt + static_cast<int>(i));
    }
  }

  Shader skinny() && {
    const auto whole = [&](Side side) { return Side{side.axis, tile_side(side.axis)}; };
    for (std::size_t i = 0; i < kOperandNames.size(); ++i) {
      const planner::StagedTile& tile = choices_.operands[i].tile;
      run_reader(kOperandNames[i], hook(i), {.lines = whole(tile.lines), .run = whole(tile.run)},
                 tile.run.size);
    }
    write_results();
    define("COLUMNS", tiling_.micro.n);
    define("DEPTH", tiling_.micro.k);
    define("FOLDS", std::min<std::int64_t>(choices_.threads / tiling_.macro.n, 16));
    flag("B_ROW_MAJOR", choices_.operands[1].tile.run.axis == axes_.n);
    file("shaders/matmul_work.glsl");
    file("shaders/matmul_skinny.comp");
    return finish({}, choices_.threads);
  }

  Shader tiled() && {
    const auto& [a, b] = choices_.operands;
    if (!a.packed) chunk_reader("a", body_.a, a.tile);
    if (!b.packed) chunk_reader("b", body_.b, b.tile);
    write_results();
    shared_memory();
    staging("a", a.tile, a.packed, "Left", axes_.k);
    staging("b", b.tile, b.packed, "Right", axes_.n);
    define("MIDI_M", tiling_.midi.m);
    define("MIDI_N", tiling_.midi.n);
    define("B_START", a.tile.chunks());
    flag("PIPELINED", choices_.pipelined);
    if (choices_.fragment) {
      fragment_sums(tiling_.midi.m, tiling_.midi.n);
      file("shaders/matmul_matrix.glsl");
    } else {
      const auto group = [](std::int64_t size) {
        return size % planner::kFloatsInChunk == 0 ? planner::kFloatsInChunk : 1;
      };
      define("ROWS", tiling_.micro.m);
      define("COLUMNS", tiling_.micro.n);
      define("GROUP_M", group(tiling_.micro.m));
      define("GROUP_N", group(tiling_.micro.n));
      file("shaders/matmul_plain.glsl");
    }
    file("shaders/matmul_work.glsl");
    file("shaders/matmul.comp");
    return finish({}, choices_.threads);
  }

  Shader merge() && {
    write_results();
    flag("SOFTMAX", false);
    file("shaders/merge.comp");
    return finish("merge", planner::kHelperThreads);
  }

  Shader pack(std::size_t operand) && {
    const planner::StagedTile& tile = choices_.operands[operand].tile;
    const int outer = operand == 0 ? axes_.m : axes_.n;
    chunk_reader(kOperandNames[operand], hook(operand), tile);
    axis("OUTER", "OUTER", outer);
    define("TILE_OUTER", tile_side(outer));
    define("LINE_AXIS", tile.lines.axis);
    define("RUN_AXIS", tile.run.axis);
    define("LINES", tile.lines.size);
    define("CHUNKS", tile.run.size / planner::kOperandsInChunk);
    file("shaders/matmul_pack.comp", kOperandNames[operand]);
    return finish(ir::cat("pack_", kOperandNames[operand]), planner::kHelperThreads);
  }

 private:
  const ir::Hook& hook(std::size_t operand) const { return operand == 0 ? body_.a : body_.b; }

  int tile_side(int axis) const {
    if (axis == axes_.k) return static_cast<int>(tiling_.macro.k);
    return static_cast<int>(axis == axes_.m ? tiling_.macro.m : tiling_.macro.n);
  }

  void write_results() {
    results(body_.store, ir::MatmulBody::kResult, {axes_.m, tile_side(axes_.m)},
            {axes_.n, tile_side(axes_.n)});
  }

  const ir::MatmulBody& body_;
  const MatmulChoices& choices_;
  const Tiling& tiling_;
  ir::MatmulAxes axes_;
};

}  // namespace

std::vector<Shader> matmul_shaders(const Target& target, const ir::Kernel& kernel,
                                   const planner::Schedule& schedule) {
  const auto& choices = static_cast<const MatmulChoices&>(*schedule.gpu);
  const auto writer = [&] { return MatmulWriter(target, kernel, schedule); };
  std::vector<Shader> shaders{choices.skinny ? writer().skinny() : writer().tiled()};
  if (choices.may_split) shaders.push_back(writer().merge());
  for (std::size_t i = 0; i < choices.operands.size(); ++i) {
    if (choices.operands[i].packed) shaders.push_back(writer().pack(i));
  }
  return shaders;
}

}  // namespace andon::codegen
