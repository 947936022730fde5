// Tile sizes for a product on the CPU, derived from the Target's registers and caches.
#pragma once

#include <cstdint>

#include "andon/target.hpp"
#include "andon/tiles.hpp"
#include "codegen/cpu/schedule/choices.hpp"

namespace andon::codegen::cpu {

/// A row of an AMX tile is one vector, which the code around its products relies on.
inline bool has_amx(const CpuTarget& target) { return target.amx && target.vector_bytes == 64; }

/// It prefetches twice in each step along the depth.
inline constexpr RegisterTile kAmxTile{kAmxBlock, kAmxBlock, 2, kAmxRows / 2, true};
/// The micro tile of a product of bf16 on AMX. No vector registers could hold it.
inline constexpr TileSize kAmxMicro{kAmxBlock, kAmxBlock, kDepthMultiple};

/// Whether a product fills enough of AMX's tiles to gain from them. A size of 0 means any number.
bool suits_amx(const CpuTarget& target, DType operand, const TileSize& size);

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
