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

/// Removes the sizes that the graph does not use, since `compile` refuses a value for those.
void drop_unused_sizes(Sample& sample);

/// What a graph is made of. Those for `decoding` also have updates, scatters, sorts, shifts, random
/// numbers and products of one row. `quantized` adds weights in block formats to that. Those for
/// `images` have convolutions, pools, padding and resizing. Those for `layers` have products of
/// gathered operands, unrolled loops, and much attention, with its gradients.
enum class Repertoire : std::uint8_t { basic, decoding, quantized, images, layers };

/// The same seed always gives the same sample.
Sample generate(std::uint64_t seed, Repertoire repertoire = Repertoire::basic);

/// Describes what is wrong with the results of the path, the oracle or the reference device, or
/// with the guards' reports. Empty if nothing is.
std::string find_fault(const Sample& sample, const Path& path);
/// A smaller sample that still has a fault.
Sample reduce(Sample sample, const Path& path);
std::string to_text(const Sample& sample);

}  // namespace andon::test
