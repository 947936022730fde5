// Random numbers from a counter. Each element is a hash of the seed and its own position, in
// integer arithmetic alone, so it has the same bits on every device and however the work is
// divided.
#include <numbers>

#include "ir/ops/registry.hpp"
#include "ir/types/size_algebra.hpp"

namespace andon {
namespace {

using ir::Op;
using ir::Registration;

/// An f32 holds this many random bits exactly.
constexpr int kFractionBits = 24;

/// The `count` bits of `word` from bit `first` up.
Value bit_field(const Value& word, int first, int count) {
  return bitwise_and(shift_right(word, first), (std::int64_t{1} << count) - 1);
}

/// SplitMix64's finaliser: every bit of the result depends on every bit of `word`.
Value avalanche(Value word) {
  const auto fold = [&](int shift) {
    return bitwise_xor(word, bit_field(word, shift, 64 - shift));
  };
  word = fold(30) * static_cast<std::int64_t>(0xbf58476d1ce4e5b9U);
  word = fold(27) * static_cast<std::int64_t>(0x94d049bb133111ebU);
  return fold(31);
}

/// 64 random bits for each element of `shape`.
Value random_words(const Op& op, const Operand& seed, const Shape& shape) {
  const Value key = op.tensor(seed, i64);
  if (key.dtype() != i64 || key.rank() != 0) {
    op.fail("the seed must be an i64 tensor of rank 0, and ", op.show(key, "it"));
  }
  constexpr auto kGoldenRatio = static_cast<std::int64_t>(0x9e3779b97f4a7c15U);
  const Value counter =
      op.add({.kind = ir::NodeKind::iota, .dtype = i64, .shape = {ir::product(shape)}});
  // The seed is hashed first, so that the streams of neighbouring seeds are unrelated.
  return op.reshaped(avalanche(avalanche(key) + (counter + 1) * kGoldenRatio), shape);
}

/// A number in [0, 1), from the bits of `words` that start at `first`.
Value fraction(const Value& words, int first) {
  return cast(cast(bit_field(words, first, kFractionBits), i32), f32) / (1 << kFractionBits);
}

}  // namespace

Value random_uniform(const Operand& seed, const Shape& shape) {
  const Op op("random_uniform", {seed});
  return fraction(random_words(op, seed, shape), 64 - kFractionBits);
}
const Registration kRandomUniform(
    random_uniform, "random_uniform(seed: Value, shape: Sequence[Dimension])",
    "f32 in [0, 1), from an i64 `seed` of rank 0. The same seed gives the same bits on every "
    "device, so each draw needs a seed of its own. It is not for secrets.");

Value random_normal(const Operand& seed, const Shape& shape) {
  const Op op("random_normal", {seed});
  const Value words = random_words(op, seed, shape);
  // The Box-Muller transform. The logarithm's operand is never 0.
  return sqrt(log(1 - fraction(words, 0)) * -2) *
         cos(fraction(words, kFractionBits) * (2 * std::numbers::pi));
}
const Registration kRandomNormal(random_normal,
                                 "random_normal(seed: Value, shape: Sequence[Dimension])",
                                 "f32 with mean 0 and variance 1, from a seed as for "
                                 "`random_uniform`. Devices agree to rounding.");

}  // namespace andon
