// A kernel reports only that a guard tripped. These functions find the first element that tripped
// it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "codegen/passes/mask_paths.hpp"
#include "engine/guards/replay.hpp"

namespace andon::engine::guards {

struct ElementValue {
  Element element;
  double value = 0;
  /// The interpreter that gave the value. Null if it was read from one of the caller's tensors.
  std::shared_ptr<ElementInterpreter> interpreter{};
};

/// The ir::Check that `value` fails, or 0.
std::uint8_t failed_check(double value);

/// The first NaN or infinity that `wanted` accepts in a float tensor, which is the value of node
/// `id`.
std::optional<ElementValue> first_non_finite(
    ir::NodeId id, const Tensor& tensor, const std::function<bool(const ElementValue&)>& wanted);

/// Whether the -Inf in `element` is a mask's: that is, it came from an input, a weight or a
/// constant.
bool is_masked(ElementInterpreter& interpreter, const codegen::MaskPaths& masks, Element element);

/// Finds the first bad element for an `output`, a `user` or a `lost_nan` guard, or for the
/// `made_inf` guard of a MaskedRows. Returns nothing if the alarm was false.
std::optional<ElementValue> search(Replay& replay, const codegen::MaskPaths& masks,
                                   ir::NodeId guard);

/// Throws the index error of an `index` guard's gather or scatter, if it has one.
void check_indices(Replay& replay, ir::NodeId guard);

}  // namespace andon::engine::guards
