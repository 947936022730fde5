// Single elements of scatters and sorts, for the element interpreter. Which operand ends up at a
// position depends on the values of a whole line along the axis.
#pragma once

#include <vector>

#include "engine/guards/elements/element_interpreter.hpp"

namespace andon::engine::guards {

struct ScatteredParts {
  /// The one element that ends up at the position. For a sum, the old element and then each value
  /// that is added to it.
  std::vector<ElementRange> parts;
  bool uncertain = false;  ///< Rounding may have changed one of the line's indices.
};

ScatteredParts scattered_parts(ElementInterpreter& interpreter, Element element);
/// `epsilon` is as for Arithmetic.
BoundedValue scattered_value(ElementInterpreter& interpreter, Element element, double epsilon);

/// The positions that sort the line through `element` of an argsort, all of them. A position has an
/// infinite error if rounding may have put another in its place.
std::vector<BoundedValue> sorted_line(ElementInterpreter& interpreter, Element element);

}  // namespace andon::engine::guards
