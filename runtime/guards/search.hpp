// A kernel says only that a guard tripped. These find the first element that it tripped on.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "codegen/planner/mask_paths.hpp"
#include "runtime/guards/evidence.hpp"

namespace andon::runtime::guards {

struct Sighting {
  Element element;
  double value = 0;
  /// What it was seen through, unless that was the caller's own tensor.
  std::shared_ptr<Probe> probe{};
};

/// The ir::Check that `value` fails, or 0.
std::uint8_t failed_check(double value);

/// The first element of a float tensor, which holds node `id`, that is special and that `wanted`
/// accepts.
std::optional<Sighting> first_special(ir::NodeId id, const Tensor& tensor,
                                      const std::function<bool(const Sighting&)>& wanted);

/// Whether an element, which is -Inf, has that from an input, a weight or a constant, as a mask.
bool is_masked(Probe& probe, const planner::MaskPaths& masks, Element element);

/// For an `output`, a `user` or a `lost_nan` guard. Nothing when the alarm was a false one.
std::optional<Sighting> search(Evidence& evidence, const planner::MaskPaths& masks,
                               ir::NodeId guard);

/// Throws the index error of an `index` guard's gather, if it has one.
void check_indices(Evidence& evidence, ir::NodeId guard);

}  // namespace andon::runtime::guards
