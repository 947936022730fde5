// The picture of a plan: a box for each of the user's ops, grouped by kernel.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "codegen/planner/planner.hpp"

namespace andon::runtime {

struct Box {
  std::string_view kind;  ///< "input", "weight", "op", "guard" or "output".
  int kernel = -1;        ///< The group that it lies in, if any.
  std::string title;
  std::string detail;
  std::string tooltip;
};

struct Drawing {
  std::vector<Box> boxes;
  std::set<std::pair<int, int>> arrows;
  /// Graphviz's JSON for it, in which box i is "b<i>" and kernel i "cluster<i>". It has places
  /// and sizes alone, so no user's text passes through Graphviz.
  std::string layout;
  std::string why_no_layout;
};

/// Views cost nothing, and are left out. A large plan gets one box for each kernel.
Drawing draw(const planner::SizedPlan& sized);

/// Runs Graphviz's `dot`, from the PATH, on `source`. Every failure is a system error.
std::string run_graphviz(std::string_view source);

}  // namespace andon::runtime
