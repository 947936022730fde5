#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "andon/target.hpp"

namespace andon::engine {

/// Reads what `to_json` wrote, in any version so far. What is wrong with it is an input error that
/// names `file` and the field.
std::vector<DeviceInfo> devices_from_json(std::string_view text, const std::string& file);

}  // namespace andon::engine
