// Tile sizes for a product on the CPU, derived from the Target's registers and caches.
#pragma once

#include <cstdint>

#include "andon/target.hpp"
#include "andon/tiles.hpp"
#include "codegen/cpu/schedule/choices.hpp"

namespace andon::codegen::cpu {

/// A chosen K block is a multiple of this, so that it is whole vectors even in bf16 pairs.
inline constexpr std::int64_t kDepthMultiple = 32;

/// The largest register tile that is useful for this many columns; 0 means any number.
RegisterTile register_tile(const CpuTarget& target, std::int64_t columns);

/// The height of the microkernel for the last rows: two thirds of a full one, so that it has enough
/// accumulators to hide the latency of a multiply-add.
constexpr int default_edge_rows(int rows) { return (2 * rows + 2) / 3; }

/// Chooses the cache blocks around `tile`, for midi tiles of `midi_rows` rows. `packs_b` says
/// whether each macro tile pays for packing its part of B. With `streams_b`, B is read in place, in
/// K blocks so shallow that the hardware can prefetch all their rows at once.
Tiling tile_product(const CpuTarget& target, const TileProblem& problem, const RegisterTile& tile,
                    std::int64_t midi_rows, bool packs_b, bool streams_b);

}  // namespace andon::codegen::cpu
