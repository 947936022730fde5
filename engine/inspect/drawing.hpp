// The picture of a plan: a box for each of the user's ops, grouped by kernel.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "codegen/pipeline.hpp"

namespace andon::engine {

struct Box {
  std::string_view kind;  ///< "input", "weight", "op", "guard" or "output".
  int kernel = -1;        ///< The kernel whose cluster it is drawn in, or -1.
  std::string title;
  std::string detail;
  std::string tooltip;
};

struct Drawing {
  std::vector<Box> boxes;
  std::set<std::pair<int, int>> arrows;
  /// The layout as Graphviz's JSON, in which box i is "b<i>" and kernel i is "cluster<i>". It has
  /// only positions and sizes, so none of the user's text passes through Graphviz.
  std::string layout;
  std::string why_no_layout;
};

/// Draws a plan. Views are left out, since they cost nothing. A large plan gets just one box for
/// each kernel.
Drawing draw(const codegen::SizedPlan& sized);

/// Runs Graphviz's `dot`, from the PATH, on `source`. Every failure is a system error.
std::string run_graphviz(std::string_view source);

}  // namespace andon::engine
