// A kernel's candidate schedules, in a form that is the same for every backend and skeleton.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "codegen/schedule.hpp"

namespace andon::codegen {

/// Every field of a scheduler's candidate, by its path, such as "tiling.macro.m".
using Choices = std::map<std::string, std::int64_t>;

/// One candidate, with the scheduler's functions bound to it.
struct Alternative {
  Choices choices;
  std::function<double()> cost;
  std::function<Schedule()> realize;
};

/// The candidates of a request, which must outlive them.
std::vector<Alternative> alternatives(const ScheduleRequest& request);

}  // namespace andon::codegen
