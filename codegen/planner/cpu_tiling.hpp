// Block sizes for a product on the CPU, from the Target's registers and caches.
#pragma once

#include <cstdint>

#include "andon/target.hpp"
#include "andon/tiles.hpp"
#include "codegen/planner/cpu_choices.hpp"

namespace andon::planner {

/// Blocks of the depth are a multiple of this, so that each starts a vector of pairs.
inline constexpr std::int64_t kDepthUnit = 32;

/// The tiling around `tile`, with `midi_rows` rows finished at a time. `packs_b` says whether each
/// macro tile pays for packing its part of B. With `streams_b`, B is read as it lies, in blocks so
/// shallow that the hardware prefetches each of their rows.
Tiling tile_product(const CpuTarget& target, const TileProblem& problem, const RegisterTile& tile,
                    std::int64_t midi_rows, bool packs_b, bool streams_b);

}  // namespace andon::planner
