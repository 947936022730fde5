// A kernel's loops. Each axis of its group's domain is cut into digits, until the kernel's indices
// are affine in them, and then digits are joined into as few coordinates as the accesses allow.
#pragma once

#include <vector>

#include "codegen/planner/affine.hpp"
#include "codegen/planner/fuse.hpp"

namespace andon::planner {

struct Digit {
  Size extent;
  int dim = 0;  ///< The axis of the domain that it is part of.
  /// 0 for the skeleton's outer axes, which may be many. Otherwise which of its own axes, from 1:
  /// the reduced one; m, n and k; or query, key, depth and value depth.
  int role = 0;
};

/// Outermost first within each dim. Digit i is variable i of the kernel's IndexSpace.
using Digits = std::vector<Digit>;

/// The digits of each of the kernel's axes, outermost first. None makes an axis of extent 1.
using Loops = std::vector<std::vector<int>>;

/// What a trial lowering, with one axis for each digit, showed.
struct Usage {
  std::vector<Affine> forms;  ///< Every index that is computed.
  Affine first_store;
  std::vector<Variable> quotients;
  /// For a product: the digits that its right operands vary along, as bits, and whether they could
  /// be packed ahead of time.
  std::uint32_t right_digits = 0;
  bool right_is_constant = false;
  bool causal = false;
};

/// Cuts one digit in two where that removes a quotient. False when none can be.
bool split_a_digit(Digits& digits, const Usage& usage);

struct Arrangement {
  Loops loops;
  bool transposed = false;  ///< The product is computed as its transpose.
};
Arrangement arrange(Skeleton skeleton, const Digits& digits, const Usage& usage);

}  // namespace andon::planner
