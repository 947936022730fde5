// The C API's set of weights.
#pragma once

#include <vector>

#include "andon/gguf.hpp"
#include "engine/c_api/boundary.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): the C header names it.
struct andon_weights {
  andon::TensorMap tensors;
  /// Of each GGUF file that was added, only the path and the tensors that were left out.
  std::vector<andon::GgufFile> left_out;

  void add(const andon::GgufFile& file);
  /// Says why a weight of `graph` has no value, if that is for a format that Andon lacks.
  void check_none_left_out(const andon::Graph& graph) const;
};
