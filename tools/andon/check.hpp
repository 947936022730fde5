// `andon devices --check`: whether a device gives right answers, and how quickly.
#pragma once

#include <string>

#include "andon/target.hpp"

namespace andon::command {

/// Appends to `report`, and says whether every answer was right. A failing kernel is reported
/// there, and is no error.
bool check_device(const DeviceInfo& device, std::string& report);

}  // namespace andon::command
