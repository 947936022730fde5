#include "tests/random/builder.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "engine/bind.hpp"
#include "support/strings.hpp"
#include "tests/random/extremes.hpp"

namespace andon::test {
namespace {

constexpr double kLargestBenign = 100;
/// Far enough from overflow that no reassociation reaches it.
constexpr double kLargestKept = 1e6;

bool is_constant(const Shape& shape) { return std::ranges::all_of(shape, &Size::is_constant); }

Size count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), Size(1), std::multiplies<>());
}

}  // namespace

Builder::Builder(std::uint64_t seed)
    : Random(seed),
      bounds_(*ir::GraphAccess::graph(sample_.graph), sample_.inputs, sample_.options) {
  budget_ = pick({200, 2000, 2000, 6000, 6000, 30000});
  float_type_ = pick({f32, f32, f32, f32, f16, f16, bf16});
  has_names_ = chance(0.45);
  has_strides_ = chance(0.3);
  has_specials_ = chance(0.2);
  has_empties_ = chance(0.05);
  has_extreme_integers_ = chance(0.4);
  whole_numbers_ = chance(0.3);
  Options& options = sample_.options;
  options.guard = pick({GuardMode::off, GuardMode::on});
  options.action = GuardAction::log;
  options.precision = chance(0.85) ? Precision::exact : pick({Precision::f16, Precision::bf16});
  options.threads = pick({1, 1, 2, 5});
  sample_.placing.shifted = chance(0.1);
  const Shape first = shape();
  values_.push_back(leaf(first, chance(0.75) ? float_type_ : pick({i32, any_type()})));
}

Dims Builder::dims(const Shape& shape) const {
  Dims values;
  for (const Size& size : shape) values.push_back(value(size));
  return values;
}

std::int64_t Builder::elements(const Shape& shape) const {
  // An empty axis counts as 1, since reducing it away would bring the rest back.
  std::int64_t product = 1;
  for (const std::int64_t length : dims(shape)) product *= std::max<std::int64_t>(length, 1);
  return product;
}

std::vector<int> Builder::permutation(int rank) {
  std::vector<int> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  for (int i = rank - 1; i > 0; --i) std::swap(axes[i], axes[integer(0, i)]);
  return axes;
}

Size Builder::size(std::int64_t most) {
  if (!favourites_.empty() && chance(0.35)) {
    if (Size again = pick(favourites_); value(again) <= most) return again;
  }
  std::int64_t length = 0;
  do {
    length = pick({1,  1,  2,  2,  3,  3,  4,  4,  5,  6,  7,   8,   8,   9,   12,   15,   16,
                   16, 17, 24, 31, 32, 33, 48, 64, 65, 96, 128, 129, 200, 257, 1024, 1031, 5000});
  } while (length > std::max<std::int64_t>(most, 1));
  if (has_empties_ && chance(0.15)) length = 0;

  SizeValues& sizes = sample_.options.sizes;
  Size made = length;
  if (has_names_ && sizes.size() < 4 && chance(0.45)) {
    const std::string name(1, static_cast<char>('a' + sizes.size()));
    const std::int64_t extra = length > 0 && chance(0.2) ? 1 : 0;
    sizes[name] = length - extra;
    made = Size::named(name) + extra;
  }
  return favourites_.emplace_back(made);
}

Size Builder::named_size(std::int64_t length) {
  SizeValues& sizes = sample_.options.sizes;
  if (sizes.size() >= 4) return size(length);
  const std::string name(1, static_cast<char>('a' + sizes.size()));
  sizes[name] = length;
  return favourites_.emplace_back(Size::named(name));
}

Shape Builder::shape() {
  Shape shape;
  for (int axes = pick({0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5}); axes > 0; --axes) {
    const Size next = size(budget_ / elements(shape));
    shape.insert(shape.begin() + integer(0, std::ssize(shape)), next);
  }
  return shape;
}

Dims Builder::odd_strides(const Dims& shape, bool repeats) {
  Dims strides(shape.size());
  std::vector<int> order = permutation(static_cast<int>(shape.size()));
  if (chance(0.5)) std::ranges::sort(order, std::greater<>());
  std::int64_t stride = pick({1, 1, 1, 2});
  for (const int axis : order) {
    if (repeats && chance(0.1)) continue;
    strides[axis] = chance(0.15) ? -stride : stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
    stride += pick({0, 0, 1, 8});
  }
  return strides;
}

Tensor Builder::restrided(const Tensor& data, bool repeats) {
  if (data.size() == 0 || data.rank() == 0) return data;
  const Dims strides = odd_strides(data.shape(), repeats);
  const Tensor copy = Fenced(data.dtype(), data.shape(), strides, Fence::after, false).tensor();
  const std::int64_t width = size_of(data.dtype());
  const auto* from = static_cast<const std::byte*>(data.data());
  for (const std::int64_t offset : element_offsets(data.shape(), strides)) {
    std::memcpy(static_cast<std::byte*>(copy.data()) + offset * width, from, width);
    from += width;
  }
  return copy;
}

Tensor Builder::random_data(const Shape& shape, DType dtype, bool benign) {
  if (is_integer(dtype) && has_extreme_integers_ && !benign) {
    const double share = pick({0.0, 0.02, 0.3, 1.0});
    return tensor_with_extremes(*this, dtype, dims(shape), [&](auto) { return share; });
  }
  const double specials = has_specials_ && !benign ? pick({0.0, 0.002, 0.02, 0.3}) : 0;
  const double special = pick<double>({kNan, kInf, -kInf, -kInf, 0, -0.0, 100, -100});
  const double scale = pick({1.0, 1.0, 3.0});
  return tabulate(dtype, dims(shape), [&](std::int64_t) {
    if (dtype == boolean) return chance(0.6) ? 1.0 : 0.0;
    if (is_integer(dtype)) return std::round(real(-9, 9));
    if (chance(specials)) return special;
    return whole_numbers_ ? std::round(real(-3, 3)) : real(-scale, scale);
  });
}

Value Builder::leaf(const Shape& shape, DType dtype, bool benign) {
  return leaf(shape, random_data(shape, dtype, benign));
}

Value Builder::state(const Shape& shape, DType dtype) {
  const std::string name = cat("s", leaves_++);
  const Tensor data = random_data(shape, dtype, false);
  sample_.inputs[name] = has_strides_ && chance(0.6) ? restrided(data, false) : data;
  return graph().input(name, dtype, shape);
}

Value Builder::leaf(const Shape& shape, const Tensor& data) {
  const std::string name = cat("x", leaves_++);
  if (is_constant(shape) && leaves_ > 1 && chance(0.3)) {
    return data.size() <= 64 && chance(0.4) ? graph().constant(data) : graph().weight(name, data);
  }
  sample_.inputs[name] = has_strides_ && chance(0.6) ? restrided(data, true) : data;
  return graph().input(name, data.dtype(), shape);
}

Value Builder::weight(const Tensor& data) { return graph().weight(cat("x", leaves_++), data); }

Value Builder::earlier() {
  if (chance(0.6)) return values_.back();
  return pick(values_);
}

std::optional<Value> Builder::fitted(const Value& x, const Shape& shape) {
  if (x.shape() == shape && chance(0.8)) return x;
  // Matches axes by size. The rest of x's are reduced, and the rest of the shape's are repeated.
  std::vector<int> order;
  Shape matched(shape.size(), 1);
  std::vector<int> spare = permutation(x.rank());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const auto same = std::ranges::find(spare, shape[axis], [&](int i) { return x.size(i); });
    if (same == spare.end()) continue;
    matched[axis] = shape[axis];
    order.push_back(*same);
    spare.erase(same);
  }
  if (count(x.shape()) == count(shape) && (!spare.empty() || chance(0.2))) return reshape(x, shape);
  if (order.empty() || (count(matched) != count(shape) && chance(0.6))) return std::nullopt;

  Value smaller = x;
  for (const int axis : spare) {
    order.push_back(axis);
    if (x.size(axis) == 1) continue;
    const bool cuts = x.size(axis).is_constant() && value(x.size(axis)) > 0 && chance(0.5);
    if (!cuts && x.dtype() == boolean) return std::nullopt;
    const std::int64_t at = cuts ? integer(0, value(x.size(axis)) - 1) : 0;
    smaller = cuts ? slice(smaller, axis, at, at + 1) : sum(smaller, axis, keepdims);
  }
  return broadcast_to(reshape(transpose(smaller, order), matched), shape);
}

Value Builder::shaped(const Shape& shape, DType dtype) {
  for (int attempt = 0; attempt < 2; ++attempt) {
    const std::optional<Value> fit = fitted(pick(values_), shape);
    if (fit) return fit->dtype() == dtype ? *fit : cast(*fit, dtype);
  }
  if (shape.size() < 2 || chance(0.7)) return leaf(shape, dtype);
  Shape swapped = shape;
  std::swap(swapped[shape.size() - 2], swapped.back());
  return transpose(leaf(swapped, dtype));
}

Value Builder::beside(const Value& x, DType dtype) {
  Shape shape = x.shape();
  if (chance(0.45)) {
    for (Size& size : shape) size = chance(0.45) ? Size(1) : size;
    while (!shape.empty() && shape.front() == 1 && chance(0.7)) shape.erase(shape.begin());
  }
  if (shape.empty() || dtype == boolean || chance(0.93)) return shaped(shape, dtype);
  const std::int64_t axis = integer(0, std::ssize(shape) - 1);
  Shape column(shape.size(), 1);
  column[axis] = shape[axis];
  return reshape(graph().arange(shape[axis], dtype), column);
}

bool Builder::is_benign(const Value& x) {
  return std::ranges::all_of(bounds_.of(ir::GraphAccess::node(x)), [](const Range& range) {
    return range.is_finite() && std::max(-range.low, range.high) <= kLargestBenign;
  });
}

bool Builder::keep(const Value& x) {
  if (!fits(x.shape()) || x.rank() > 6) return false;
  const Bounds::Ranges& ranges = bounds_.of(ir::GraphAccess::node(x));
  std::int64_t informative = 0;
  for (const Range& range : ranges) {
    const bool huge = range.is_finite() && std::max(-range.low, range.high) > kLargestKept;
    if (huge && is_float(x.dtype()) && !has_specials_) return false;
    if (range.is_sharp() && (has_specials_ || range.is_finite())) ++informative;
  }
  if (informative * 10 < std::ssize(ranges) * 8) return false;
  values_.push_back(x);
  return true;
}

Sample Builder::finish() {
  const ir::Graph& nodes = *ir::GraphAccess::graph(graph());
  std::vector<bool> feeds_output(nodes.nodes.size());
  int outputs = 0;
  for (auto x = values_.rbegin(); x != values_.rend(); ++x) {
    const ir::NodeId root = ir::GraphAccess::node(*x);
    if (outputs > 0 && !chance(feeds_output[root] ? 0.1 : 0.8)) continue;
    const std::string name = cat("y", outputs++);
    graph().output(name, *x);
    if (has_strides_ && x->rank() > 0 && chance(0.3)) {
      sample_.placing.output_strides[name] = odd_strides(dims(x->shape()), false);
    }
    feeds_output[root] = true;
    for (ir::NodeId id = root; id >= 0; --id) {
      if (!feeds_output[id]) continue;
      for (const ir::NodeId operand : nodes[id].operands) feeds_output[operand] = true;
    }
  }
  drop_unused_sizes(sample_);
  return sample_;
}

void drop_unused_sizes(Sample& sample) {
  const auto names = engine::size_names(*ir::GraphAccess::graph(sample.graph));
  std::erase_if(sample.options.sizes,
                [&](const auto& size) { return !names.contains(size.first); });
}

}  // namespace andon::test
