// Sorts keys that carry no positions, with vectors throughout.
#pragma once

#include "codegen/cpu/emit/ir_builder.hpp"

namespace andon::codegen::cpu {

/// Emits a sort of `count` signed 32-bit `keys` into `sorted`. It overwrites `keys` and `spare`,
/// and one vector past the end of each. It may also read eight vectors past the end of `keys`, and
/// write as many past the end of `sorted`.
void quicksort(IrBuilder& b, const Reg& keys, const Reg& spare, const Reg& sorted,
               const Reg& count);

}  // namespace andon::codegen::cpu
