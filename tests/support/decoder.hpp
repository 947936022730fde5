// A small Llama with its caches, for the tests of state and of changing lengths.
#pragma once

#include <vector>

#include "andon/executable.hpp"

namespace andon::test {

struct Decoder {
  static constexpr int kHeads = 4;
  static constexpr int kGroups = 2;
  static constexpr int kDepth = 16;
  static constexpr int kWidth = kHeads * kDepth;

  /// Its inputs are `x`, of [seq, kWidth], and then each layer's keys and values, which it updates
  /// from the position `past` on. Its output is `y`, in the shape of `x`.
  Graph graph() const;
  /// One row for `x`, on the host, and caches of zeros on `device`.
  std::vector<Tensor> inputs(const std::string& device) const;

  int layers = 1;
  int capacity = 64;
  DType dtype = f32;
};

}  // namespace andon::test
