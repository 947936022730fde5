// A link of a diagnosis in words.
#pragma once

#include <string>

#include "runtime/guards/diagnosis.hpp"

namespace andon::runtime::guards {

/// The shortest digits of an f32, or "NaN", "Inf" or "-Inf". What is beyond f32 gets four digits.
std::string number_text(double value);
/// "0 / 0", "log(-1)", "a sum of 64 products, the largest 300 * 300".
std::string operation_text(const ir::Node& node, const Link& link);
/// Why a node made a bad value, where the cause is a common one; otherwise empty.
std::string common_cause(const ir::Graph& graph, const Link& link);

}  // namespace andon::runtime::guards
