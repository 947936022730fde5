// How a product's operands can be read. A tiled product may be computed as A * B or as its
// transpose, and the two differ in what must be packed or transposed on the way.
#pragma once

#include <cstdint>

#include "codegen/cpu/schedule/schedule_builder.hpp"

namespace andon::codegen::cpu {

/// A product with at most this many rows is skinny: it reads B once, so it never packs it.
inline constexpr std::int64_t kSkinnyRows = 4;

/// How many rows a skinny product's code is written for, when the rows lie along `axis`. A named
/// size gets two variants: one for a single row, and one for kSkinnyRows that serves the other
/// skinny sizes.
std::int64_t skinny_rows(const SizedKernel& sized, int axis);
/// The skinny method that reads the operand `b` with the fewest gathers.
ProductMethod skinny_method(const SizedKernel& sized, const ir::Hook& b, int depth, int columns);

/// Whether a tiled matmul runs on AMX. Named sizes have no say, so that one packed weight serves
/// all their values.
bool takes_amx(const SizedKernel& sized);

/// One of the two ways to lay a product over register tiles. `problem` is as `view` sees it.
struct Orientation {
  Orientation(const SizedKernel& sized, bool swapped, const TileProblem& problem);

  /// Whether, with this source, B is read in place and is too large to stay in L1.
  bool streams_b(OperandSource source) const {
    return source == OperandSource::in_place && !b_is_small;
  }

  bool swapped;
  ProductView view;
  TileProblem problem;
  RegisterTile tile;
  bool bf16_pairs;
  int a_run = 0;          ///< As MatmulChoices::a_run.
  bool transposes_a;      ///< Packing A needs a transposition.
  bool transposes_store;  ///< So does running the store hook.
  bool can_read_b_in_place;
  bool b_is_small = false;  ///< In place, B is one panel wide or fits in half of L1.
  OperandSource a_source;
  OperandSource b_source;  ///< The best one. Packing is always possible too.
  double cycles;           ///< An estimate for one product of the batch, on one thread.
};

}  // namespace andon::codegen::cpu
