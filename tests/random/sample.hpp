// A random graph with all that it takes to run it.
#pragma once

#include <cstdint>
#include <string>

#include "andon/executable.hpp"
#include "tests/support/fenced.hpp"
#include "tests/support/paths.hpp"

namespace andon::test {

struct Sample {
  Graph graph;
  TensorMap inputs;
  Options options;  ///< With the value of every named size, and no device.
  Placing placing;
};

/// `compile` refuses a value for a size that the graph lacks.
void drop_unused_sizes(Sample& sample);

/// The same seed always gives the same sample.
Sample generate(std::uint64_t seed);

/// What is wrong with the path's results, the reference's or the guards' verdict; empty if nothing.
std::string find_fault(const Sample& sample, const Path& path);
/// A smaller sample that still has a fault.
Sample reduce(Sample sample, const Path& path);
std::string to_text(const Sample& sample);

}  // namespace andon::test
