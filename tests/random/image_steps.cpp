// The steps of the random graphs that convolve, pool, pad and resize.
#include <algorithm>
#include <array>

#include "tests/random/builder.hpp"

namespace andon::test {
namespace {

bool has_elements(const Builder& b, const Shape& shape) {
  return std::ranges::count(b.dims(shape), 0) == 0;
}

/// `x` if it can serve as a batch of images, and otherwise a new one.
Value as_image(Builder& b, const Value& x) {
  const bool serves = x.rank() >= 3 && x.rank() <= 5 && is_float(x.dtype()) &&
                      x.size(1).is_constant() && has_elements(b, x.shape());
  if (serves) return x;
  Shape shape{b.chance(0.3) ? b.named_size(2) : b.pick({1, 1, 2}), b.pick({1, 3, 4, 8, 8, 16})};
  for (int axes = b.pick({1, 2, 2, 2, 3}); axes > 0; --axes) {
    const std::int64_t length = b.integer(1, 7);
    shape.push_back(b.chance(0.25) ? b.named_size(length) : length);
  }
  const bool fits = b.fits(shape) && has_elements(b, shape);
  return fits ? b.shaped(shape, b.float_type()) : Value();
}

/// Windows that fit `x` once it is padded, with less padding than a window spans.
struct RandomWindows {
  RandomWindows(Builder& b, const Value& x) {
    for (int axis = 2; axis < x.rank(); ++axis) {
      int size = b.pick({1, 2, 3, 3});
      const int gap = b.pick({1, 1, 1, 2});
      std::array<std::int64_t, 2> margins{};
      for (std::int64_t& margin : margins) margin = b.integer(0, size - 1);
      if ((size - 1) * gap >= b.value(x.size(axis)) + margins[0] + margins[1]) {
        size = 1;
        margins = {};
      }
      taps.push_back(size);
      dilation.push_back(gap);
      stride.push_back(b.pick({1, 1, 2, 3}));
      padding.insert(padding.end(), margins.begin(), margins.end());
    }
  }

  std::vector<int> taps;
  std::vector<int> stride;
  std::vector<int> dilation;
  Shape padding;
};

Value convolved(Builder& b, const Value& any) {
  const Value x = as_image(b, any);
  if (!x.defined()) return {};
  const RandomWindows windows(b, x);
  const auto channels = static_cast<int>(x.size(1).value());
  const int groups = b.pick({1, 1, 1, channels, channels % 2 == 0 ? 2 : 1});
  const int filters = groups == 1 ? b.pick({1, 3, 8, 16, 17}) : b.pick({1, 1, 2, 3});
  const bool transposed = b.chance(0.3);
  Shape shape = transposed ? Shape{channels, filters} : Shape{groups * filters, channels / groups};
  shape.insert(shape.end(), windows.taps.begin(), windows.taps.end());
  if (!b.fits(shape)) return {};
  const Value w = b.shaped(shape, x.dtype());
  ConvOptions options{windows.stride, windows.padding, windows.dilation, groups};
  if (transposed) {
    for (std::size_t i = 1; i < options.padding.size(); i += 2) options.padding[i] = 0;
    options.output_padding = {b.integer(0, 1)};
    return conv_transpose(x, w, options);
  }
  return b.chance(0.5) ? conv(x, w, options)
                       : conv(x, w, b.shaped({groups * filters}, x.dtype()), options);
}

Value pooled(Builder& b, const Value& any) {
  const Value x = as_image(b, any);
  if (!x.defined()) return {};
  const RandomWindows windows(b, x);
  const PoolOptions options{windows.stride, windows.padding, windows.dilation, b.chance(0.3),
                            b.chance(0.5)};
  return b.chance(0.5) ? max_pool(x, windows.taps, options) : avg_pool(x, windows.taps, options);
}

Value unfolded(Builder& b, const Value& x) {
  if (x.rank() == 0 || x.rank() > 5) return {};
  const int axis = b.axis_of(x);
  const std::int64_t size = b.integer(0, std::min<std::int64_t>(b.value(x.size(axis)), 4));
  return unfold(x, axis, size, b.pick({1, 1, 2, 3}));
}

Value with_margins(Builder& b, const Value& x) {
  if (x.rank() == 0 || b.value(x.size(-1)) < 3) return {};
  const PadMode mode = b.pick({PadMode::constant, PadMode::constant, PadMode::reflect,
                               PadMode::replicate, PadMode::circular});
  const bool is_constant = mode == PadMode::constant;
  Shape widths{b.integer(is_constant ? -1 : 0, 2), b.integer(is_constant ? -1 : 0, 2)};
  if (is_constant && x.rank() > 1) widths.insert(widths.end(), {b.integer(0, 2), b.integer(0, 1)});
  return pad(x, widths, mode, is_constant && b.chance(0.5) ? 1 : 0);
}

Value resized(Builder& b, const Value& any) {
  const Value x = as_image(b, any);
  if (!x.defined()) return {};
  Shape size;
  for (int axis = std::max(2, x.rank() - 2); axis < x.rank(); ++axis) {
    size.push_back(b.chance(0.5) ? x.size(axis) * 2 : b.integer(1, 9));
  }
  const ResizeMode mode = b.pick({ResizeMode::nearest, ResizeMode::linear, ResizeMode::cubic});
  return resize(x, size, mode, mode != ResizeMode::nearest && b.chance(0.4));
}

constexpr std::array<Step, 5> kImageSteps{
    {{convolved, 40}, {pooled, 16}, {unfolded, 6}, {with_margins, 8}, {resized, 8}}};

}  // namespace

std::span<const Step> image_steps() { return kImageSteps; }

}  // namespace andon::test
