#pragma once

#include "andon/graph.hpp"

namespace andon::test {

/// BERT's layers in primitives, from "x" to "y", both [length, width], with random weights.
Graph encoder(int layers, const Size& length, int width, int heads);

}  // namespace andon::test
