// What convolution, pooling and padding share: their attributes, and the `window` primitive.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/ops/registry.hpp"

namespace andon::ir {

/// How windows move along one axis.
struct WindowAxis {
  Size taps = 1;
  int stride = 1;
  int dilation = 1;
  Size before = 0;  ///< The padding.
  Size after = 0;
  Size count = 0;  ///< Of windows.

  /// From the first tap to the last.
  Size span() const { return (taps - 1) * dilation + 1; }
  /// Whether the windows are just the axis's elements.
  bool is_identity() const { return taps == 1 && stride == 1 && before == 0 && after == 0; }
};

/// The number of spatial axes of `x`, after a check that there are one to three.
int spatial_rank(const Op& op, const Value& x);

/// A list attribute of positive numbers, with an entry for each of `rank` spatial axes.
std::vector<int> for_each_axis(const Op& op, std::string_view name, std::vector<int> given,
                               int rank);

/// Checks the attributes, and gives everything but each axis's `count`.
std::vector<WindowAxis> window_axes(const Op& op, const Shape& taps, const std::vector<int>& stride,
                                    const Shape& padding, const std::vector<int>& dilation);

/// Sets each `count` to the windows that fit in the padded spatial axes of `x`. `operands` names
/// the shapes in the error when there is none.
void count_windows(const Op& op, const Value& x, std::vector<WindowAxis>& axes,
                   const std::string& operands);

/// Replaces each axis of `x` from `first` on with two: its windows, and their taps.
Value windows(const Op& op, Value x, int first, std::span<const WindowAxis> axes,
              const Operand& fill);

/// `x` with `before` and `after` more elements along an axis, which are `fill`.
Value padded(const Op& op, const Value& x, int axis, const Size& before, const Size& after,
             const Operand& fill);

/// The axes of a result of `windows` that hold the taps.
std::vector<int> tap_axes(int first, int rank);

/// The position among `words` of an attribute that is one of them.
int chosen_word(const Call& call, std::string_view name,
                std::initializer_list<std::string_view> words);

}  // namespace andon::ir
