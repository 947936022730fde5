#include "tests/support/tensors.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ir/types/dtype.hpp"
#include "ir/types/number.hpp"
#include "support/strings.hpp"

namespace andon::test {
namespace {

Dims index_of(std::int64_t position, const Dims& shape) {
  Dims index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
    index[axis] = position % shape[axis];
  }
  return index;
}

testing::AssertionResult same_form(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype() == expected.dtype() && actual.shape() == expected.shape()) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << cat("got ", actual.dtype(), actual.shape(), ", expected ",
                                            expected.dtype(), expected.shape());
}

template <typename T, typename Close>
testing::AssertionResult compare(const std::vector<T>& actual, const std::vector<T>& expected,
                                 const Dims& shape, Close close) {
  constexpr int kShown = 6;
  std::int64_t wrong = 0;
  std::string shown;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (close(actual[i], expected[i]) || ++wrong > kShown) continue;
    shown += cat("\n  at ", index_of(static_cast<std::int64_t>(i), shape), ": ", actual[i],
                 ", expected ", expected[i]);
  }
  if (wrong == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << cat(wrong, " of ", shape, " differ", shown);
}

}  // namespace

std::uint64_t Random::bits() {
  std::uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
  mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
  return mixed ^ (mixed >> 31);
}

std::int64_t Random::integer(std::int64_t low, std::int64_t high) {
  return low + static_cast<std::int64_t>(bits() % static_cast<std::uint64_t>(high - low + 1));
}

double Random::real(double low, double high) {
  return low + (high - low) * static_cast<double>(bits() >> 11) * 0x1p-53;
}

Tensor random_tensor(DType dtype, const Dims& shape, std::uint64_t seed, double low, double high) {
  Random random(seed);
  return tabulate(dtype, shape, [&](std::int64_t) {
    if (is_float(dtype)) return random.real(low, high);
    if (dtype == boolean) return random.chance(0.5) ? 1.0 : 0.0;
    return static_cast<double>(random.integer(std::llround(low), std::llround(high)));
  });
}

Tensor tabulate(DType dtype, const Dims& shape, const std::function<double(std::int64_t)>& value) {
  Tensor tensor = Tensor::empty(dtype, shape);
  auto* data = static_cast<std::byte*>(tensor.data());
  for (std::int64_t i = 0, count = tensor.size(); i < count; ++i) {
    const double real = value(i);
    const ir::Number number =
        is_float(dtype) ? ir::Number{.real = real} : ir::Number{.integer = std::llround(real)};
    ir::store_number(data + i * size_of(dtype), dtype, number);
  }
  return tensor;
}

std::vector<std::int64_t> element_offsets(const Dims& shape, const Dims& strides) {
  std::vector<std::int64_t> offsets{0};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::vector<std::int64_t> longer;
    longer.reserve(offsets.size() * shape[axis]);
    for (const std::int64_t offset : offsets) {
      for (std::int64_t i = 0; i < shape[axis]; ++i) longer.push_back(offset + i * strides[axis]);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

testing::AssertionResult matches(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (auto form = same_form(actual, expected); !form) return form;
  if (!is_float(actual.dtype())) {
    return compare(actual.to("cpu").to_integers(), expected.to("cpu").to_integers(), actual.shape(),
                   std::equal_to<>());
  }
  const std::vector<float> wanted = expected.to("cpu").to_floats();
  double scale = 1;
  for (const double value : wanted) {
    if (std::isfinite(value)) scale = std::max(scale, std::abs(value));
  }
  return compare(actual.to("cpu").to_floats(), wanted, actual.shape(), [&](double a, double b) {
    return a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= tolerance * scale;
  });
}

testing::AssertionResult same_bits(const Tensor& actual, const Tensor& expected) {
  if (auto values = matches(actual, expected); !values || actual.size() == 0) return values;
  const Tensor a = actual.to("cpu").contiguous();
  const Tensor b = expected.to("cpu").contiguous();
  if (std::memcmp(a.data(), b.data(), a.size() * size_of(a.dtype())) == 0) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "the values are equal, but their bits are not";
}

double usual_tolerance(DType dtype) {
  if (!is_float(dtype)) return 0;
  // For the narrow types, two units in the last place of the largest element.
  return ir::is_narrow_float(dtype) ? 2 * ir::traits(dtype).epsilon : 1e-5;
}

testing::AssertionResult fails(const std::function<void()>& action, ErrorKind kind,
                               const std::vector<std::string>& words) {
  try {
    action();
  } catch (const Error& error) {
    const std::string message = error.what();
    if (error.kind() != kind) return testing::AssertionFailure() << "another kind: " << message;
    for (const std::string& word : words) {
      if (message.find(word) == std::string::npos) {
        return testing::AssertionFailure() << "no '" << word << "' in: " << message;
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "no error";
}

}  // namespace andon::test
