// The state of the generator: the values made so far, and ways to find or make an operand.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "andon/ops.hpp"
#include "tests/random/sample.hpp"
#include "tests/support/bounds.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {

/// C++ does not fix the order in which a call's arguments are evaluated. For a seed to give the
/// same graph everywhere, at most one argument of a call may draw random numbers.
class Builder : public Random {
 public:
  explicit Builder(std::uint64_t seed);

  Graph& graph() { return sample_.graph; }
  std::int64_t value(const Size& size) const { return size.evaluate(sample_.options.sizes); }
  std::int64_t elements(const Shape& shape) const;
  bool fits(const Shape& shape) const { return elements(shape) <= budget_; }
  int axis_of(const Value& x) { return static_cast<int>(integer(0, x.rank() - 1)); }
  std::vector<int> permutation(int rank);

  /// A size, constant or named, and no more than `most` if it can be helped.
  Size size(std::int64_t most = 1 << 20);
  Shape shape();
  /// A size with a name that is new, or if all the names are taken, any size.
  Size named_size(std::int64_t length);
  DType float_type() { return chance(0.9) ? float_type_ : pick({f32, f16, bf16}); }
  DType any_type() { return chance(0.6) ? float_type() : pick({i32, i64, i8, u8, boolean}); }

  /// A new input, weight or constant. Unless it is `benign`, it may hold NaNs, infinities and large
  /// values.
  Value leaf(const Shape& shape, DType dtype, bool benign = false);
  Value leaf(const Shape& shape, const Tensor& data);
  Value weight(const Tensor& data);
  /// A new input that may be updated: no two of its elements share memory.
  Value state(const Shape& shape, DType dtype);
  Dims dims(const Shape& shape) const;
  /// One of the values so far, most often a recent one.
  Value earlier();
  /// A value of exactly this shape and type, made from an earlier one where that can be done.
  Value shaped(const Shape& shape, DType dtype);
  /// A value that broadcasts to the shape of `x`.
  Value beside(const Value& x, DType dtype);
  /// Whether it is surely finite, and small.
  bool is_benign(const Value& x);

  /// Makes `x` available to later steps, unless it is too large or its error bounds are too wide to
  /// catch a wrong result.
  bool keep(const Value& x);
  Sample finish();

 private:
  Dims odd_strides(const Dims& shape, bool repeats);
  Tensor restrided(const Tensor& data, bool repeats);
  Tensor random_data(const Shape& shape, DType dtype, bool benign);
  std::optional<Value> fitted(const Value& x, const Shape& shape);

  Sample sample_;
  Bounds bounds_;
  std::vector<Value> values_;
  std::vector<Size> favourites_;  // Sizes that recur, so that values fit together.
  std::int64_t budget_ = 0;
  DType float_type_ = f32;
  bool has_names_ = false;
  bool has_strides_ = false;
  bool has_specials_ = false;
  bool has_empties_ = false;
  bool has_extreme_integers_ = false;
  bool whole_numbers_ = false;
  int leaves_ = 0;
};

/// Adds ops to one earlier value, and returns an undefined Value if it does not apply to that
/// value.
struct Step {
  Value (*grow)(Builder&, const Value&);
  int weight;
};

/// The steps that Repertoire::decoding adds.
std::span<const Step> decoding_steps();
/// The steps that Repertoire::quantized adds to those.
std::span<const Step> quantized_steps();
/// The steps that Repertoire::images adds to the basic ones.
std::span<const Step> image_steps();
/// The steps that Repertoire::layers adds to the basic ones.
std::span<const Step> layer_steps();

}  // namespace andon::test
