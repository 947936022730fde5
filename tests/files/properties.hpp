// What must hold of each parser on any bytes at all. The fuzzers and the seeded tests share these.
// Each says whether the bytes were accepted, and throws std::logic_error for a broken property.
#pragma once

#include <string>
#include <string_view>

#include "andon/graph.hpp"

namespace andon::test {

bool check_text(std::string_view bytes);
bool check_size(std::string_view bytes);
bool check_npy(std::string_view bytes);
bool check_safetensors(std::string_view bytes);
bool check_gguf(std::string_view bytes);

/// The first way in which the graphs differ, or nothing. This doesn't rely on the printer.
std::string difference(const Graph& a, const Graph& b);

}  // namespace andon::test
