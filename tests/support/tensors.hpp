// Making and comparing tensors.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "andon/error.hpp"
#include "andon/tensor.hpp"

namespace andon::test {

inline constexpr float kInf = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// SplitMix64. Unlike the distributions of <random>, it gives the same numbers everywhere.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}
  std::uint64_t bits();
  /// Both ends included.
  std::int64_t integer(std::int64_t low, std::int64_t high);
  double real(double low, double high);
  bool chance(double probability) { return real(0, 1) < probability; }
  template <typename T>
  T pick(const std::vector<T>& choices) {
    return choices[bits() % choices.size()];
  }
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[bits() % choices.size()];
  }

 private:
  std::uint64_t state_;
};

/// Uniform from `low` to `high`: reals for a float type, else whole numbers. A bool is a coin.
Tensor random_tensor(DType dtype, const Dims& shape, std::uint64_t seed, double low = -1,
                     double high = 1);
/// Element i, in row-major order, is `value(i)`.
Tensor tabulate(DType dtype, const Dims& shape, const std::function<double(std::int64_t)>& value);
/// The offset in elements of each element, in row-major order.
std::vector<std::int64_t> element_offsets(const Dims& shape, const Dims& strides);

/// The same type and shape, and max|difference| <= tolerance * max(1, max|expected|) over the
/// finite elements. NaN and each infinity match only themselves; integers and bools are exact.
testing::AssertionResult matches(const Tensor& actual, const Tensor& expected,
                                 double tolerance = 0);
testing::AssertionResult same_bits(const Tensor& actual, const Tensor& expected);
/// The tolerance within which a short computation with a result of this type matches the oracle.
double usual_tolerance(DType dtype);

/// Whether `action` throws an Error of this kind whose message holds all of `words`.
testing::AssertionResult fails(const std::function<void()>& action, ErrorKind kind,
                               const std::vector<std::string>& words = {});

}  // namespace andon::test
