// Relates the hidden outputs of updates to the inputs that they are written to. Users know only
// the inputs.
#pragma once

#include <cstdint>
#include <map>

#include "engine/guards/monitor.hpp"

namespace andon::engine::guards {

class WrittenElements {
 public:
  /// For the call's output number `output`, which may also be one of the user's own.
  WrittenElements(const FinishedCall& call, int output);

  /// The index of the output's element at `position`: in the updated input, if the output is
  /// hidden.
  Dims index(std::int64_t position) const;
  /// Whether a later write of the same update changes that element again.
  bool is_overwritten(std::int64_t position) const;

 private:
  /// Where a write puts its value at `index`, along its axis.
  std::int64_t target(const ir::Write& write, const Dims& index) const;
  bool covers(const ir::Write& write, const Dims& index) const;

  const FinishedCall& call_;
  int output_;
  int write_;
  mutable std::map<int, Tensor> indices_;  // Scatters' indices on the host, by their output.
};

}  // namespace andon::engine::guards
