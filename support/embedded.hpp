#pragma once

#include <string_view>

namespace andon::inline support {

/// The text of a file that the build embeds, by its path in the source tree:
/// "shaders/map/map.comp".
std::string_view embedded_file(std::string_view path);

}  // namespace andon::inline support
