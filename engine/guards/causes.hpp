// Describes in words how one op produced a NaN or an infinity.
#pragma once

#include <string>

#include "engine/guards/diagnosis.hpp"

namespace andon::engine::guards {

/// The shortest digits that identify an f32, or "NaN", "Inf" or "-Inf". A finite value beyond the
/// range of f32 gets four digits.
std::string number_text(double value);
/// The operation with its operands' values, such as "0 / 0", "log(-1)" or "a sum of 64 products,
/// the largest 300 * 300".
std::string operation_text(const ir::Node& node, const ChainLink& link);
/// Why a node made a bad value, where the cause is a common one; otherwise empty.
std::string common_cause(const ir::Graph& graph, const ChainLink& link);
/// Why a link turns an infinity that is already a fault into a NaN. No mask is blamed for that.
std::string cause_of_turn(const ir::Graph& graph, const ChainLink& link);

}  // namespace andon::engine::guards
