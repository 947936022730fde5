// Random graphs with one place where a fault can be planted, by changing data alone. Every op after
// that place is one that can't absorb the fault, so it must reach a guard.
#pragma once

#include <cstdint>

#include "tests/guards/checks.hpp"

namespace andon::test {

struct FaultyGraph {
  Graph graph;
  TensorMap healthy;
  TensorMap faulty;
  Origin planted;  ///< Written down where the fault is planted.
  /// Every element of that row makes a NaN by itself, so any column is a right answer.
  bool fills_row = false;
};

FaultyGraph faulty_graph(std::uint64_t seed);

}  // namespace andon::test
