// Convolution, as a product of the input's windows and the filters. The channels are the innermost
// axis of the sum and of the result, so one convolution stores what the next reads along memory.
#include <algorithm>
#include <optional>

#include "ir/ops/images/windows.hpp"
#include "ir/types/size_algebra.hpp"

namespace andon {
namespace {

using ir::Op;
using ir::WindowAxis;

/// A vector or a GPU's chunk of this many channels is either all padding or all input.
constexpr std::int64_t kChannelMultiple = 8;

Shape joined(Shape front, const Shape& middle, const Shape& back = {}) {
  front.insert(front.end(), middle.begin(), middle.end());
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Shape from_axis(const Value& x, int axis) {
  Shape shape = x.shape();
  shape.erase(shape.begin(), shape.begin() + axis);
  return shape;
}

Shape each(std::span<const WindowAxis> axes, Size WindowAxis::* field) {
  Shape sizes;
  for (const WindowAxis& along : axes) sizes.push_back(along.*field);
  return sizes;
}

/// `front`, then `count` axes from `first` in steps of `step`, then `back`.
std::vector<int> order(std::vector<int> front, int first, int count, int step,
                       const std::vector<int>& back = {}) {
  for (int i = 0; i < count; ++i) front.push_back(first + i * step);
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

/// The type of the sums. They are rounded only once the bias is added.
DType sum_type(const Value& x) { return is_float(x.dtype()) ? f32 : x.dtype(); }

/// With one channel for each filter there is nothing for a product to reuse, so the taps are summed
/// directly. `w` is [groups, filters, 1, taps...].
Value correlate_by_channel(const Op& op, Value x, const Value& w,
                           std::span<const WindowAxis> axes) {
  const auto rank = static_cast<int>(axes.size());
  const Size channels = w.size(0) * w.size(1);
  const Shape lengths = from_axis(x, 2);
  if (w.size(1) != 1) {
    x = op.expand(op.reshaped(x, joined({x.size(0), w.size(0), 1}, lengths)),
                  joined({x.size(0), w.size(0), w.size(1)}, lengths));
    x = op.reshaped(x, joined({x.size(0), channels}, lengths));
  }
  Shape spread{1, channels};
  for (const WindowAxis& along : axes) spread.insert(spread.end(), {1, along.taps});
  const Value filters = op.reshaped(w, spread);
  const Value terms =
      cast(ir::windows(op, x, 2, axes, 0), sum_type(x)) * cast(filters, sum_type(x));
  return op.reshaped(cast(sum(terms, ir::tap_axes(2, rank), keepdims), sum_type(x)),
                     joined({x.size(0), channels}, each(axes, &WindowAxis::count)));
}

/// [groups, batch, windows, taps * channels], from x of [batch, groups * channels, ...].
Value window_rows(const Op& op, const Value& x, const Size& groups, const Size& channels,
                  std::vector<WindowAxis> axes) {
  const auto rank = static_cast<int>(axes.size());
  Value rows = transpose(op.reshaped(x, joined({x.size(0), groups, channels}, from_axis(x, 2))),
                         order({1, 0}, 3, rank, 1, {2}));
  const Size places = ir::product(each(axes, &WindowAxis::count));
  const Size depth = ir::product(each(axes, &WindowAxis::taps)) * channels;
  const Shape shape{groups, x.size(0), places, depth};
  if (std::ranges::all_of(axes, &WindowAxis::is_identity)) return op.reshaped(rows, shape);
  // With few channels the padding is stored, so that a window's whole row is one run in memory.
  if (ir::known_multiple(channels) % kChannelMultiple != 0) {
    for (int i = 0; i < rank; ++i) {
      rows = ir::padded(op, rows, 2 + i, std::exchange(axes[i].before, 0), axes[i].after, 0);
    }
  }
  rows = transpose(ir::windows(op, rows, 2, axes, 0),
                   order(order({0, 1}, 2, rank, 2), 3, rank, 2, {2 + 2 * rank}));
  return op.reshaped(rows, shape);
}

/// The sums, as [batch, groups * filters, windows...]. `w` is [groups, filters, channels, taps...].
Value correlate(const Op& op, const Value& x, const Value& w, const std::vector<WindowAxis>& axes) {
  const auto rank = static_cast<int>(axes.size());
  const Size groups = w.size(0);
  const Size filters = w.size(1);
  if (groups != 1 && w.size(2) == 1) return correlate_by_channel(op, x, w, axes);
  const Value rows = window_rows(op, x, groups, w.size(2), axes);
  const Value columns = transpose(op.reshaped(transpose(w, order({0, 1}, 3, rank, 1, {2})),
                                              {groups, 1, filters, rows.size(3)}));
  const Shape counts = each(axes, &WindowAxis::count);
  const Value sums = op.reshaped(matmul(rows, columns, {.dtype = sum_type(x)}),
                                 joined({groups, x.size(0)}, counts, {filters}));
  return op.reshaped(transpose(sums, order({1, 0, 2 + rank}, 2, rank, 1)),
                     joined({x.size(0), groups * filters}, counts));
}

/// The operands of either convolution, after the checks that the two share.
struct ConvOperands {
  Value x;
  Value w;  ///< With its first axis split into the groups and what each has.
  std::vector<WindowAxis> axes;
  std::string shown;
};

ConvOperands conv_operands(const Op& op, const Operand& input, const Operand& filters,
                           const ConvOptions& options, bool transposed) {
  const DType type = op.common_type(std::vector{input, filters});
  const Value x = op.tensor(input, type);
  const Value w = op.tensor(filters, type);
  const std::string shown = cat(op.show(x, "the input"), " and ", op.show(w, "the weight"));
  ir::spatial_rank(op, x);
  if (type == boolean) op.fail("it takes numbers: ", shown);
  if (w.rank() != x.rank()) op.fail("the ranks differ: ", shown);
  const int groups = options.groups;
  if (groups < 1) op.fail("'groups' is ", groups, ", and must be at least 1");
  const Size share = floor_div(w.size(0), groups);
  for (const Size& size : {x.size(1), w.size(0)}) {
    op.require_equal(floor_div(size, groups) * groups, size,
                     cat(groups, " groups don't divide ", size, " channels: ", shown));
  }
  const Size channels = (transposed ? share : w.size(1)) * groups;
  op.require_equal(
      x.size(1), channels,
      cat("the weight is for ", channels, " channels, and the input has ", x.size(1), ": ", shown));
  const Value grouped = op.expand(w, joined({share * groups}, from_axis(w, 1)));
  return {op.expand(x, joined({x.size(0), channels}, from_axis(x, 2))),
          op.reshaped(grouped, joined({groups, share}, from_axis(w, 1))),
          ir::window_axes(op, from_axis(w, 2), options.stride, options.padding, options.dilation),
          shown};
}

Value with_bias(const Op& op, const Value& sums, const Value* bias, DType type) {
  if (bias == nullptr) return cast(sums, type);
  const std::string what = cat("the bias must be ", type, Shape{sums.size(1)},
                               ", one for each filter, and ", op.show(*bias, "it"));
  if (bias->dtype() != type || bias->rank() != 1) op.fail(what);
  op.require_equal(bias->size(0), sums.size(1), what);
  const Value column = op.reshaped(op.expand(*bias, {sums.size(1)}),
                                   joined({sums.size(1)}, Shape(sums.rank() - 2, 1)));
  return cast(sums + cast(column, sums.dtype()), type);
}

Value convolve(const Op& op, const Operand& input, const Operand& filters, const Value* bias,
               const ConvOptions& options) {
  auto [x, w, axes, shown] = conv_operands(op, input, filters, options, false);
  if (std::ranges::count(options.output_padding, Size(0)) != std::ssize(options.output_padding)) {
    op.fail("only conv_transpose takes an 'output_padding'");
  }
  ir::count_windows(op, x, axes, shown);
  return with_bias(op, correlate(op, x, w, axes), bias, x.dtype());
}

/// A transposed convolution with stride s is s ordinary ones along each axis, whose results are
/// interleaved: result q * s + r is the sum over t of x[q - t] * w[r + t * s]. So no zeros are
/// multiplied. Each r is a *phase*, and phases with equally many taps share one product.
class TransposedConv {
 public:
  /// `w` is [groups, channels, filters, taps...], and each axis's `count` is the result's length.
  TransposedConv(const Op& op, Value x, Value w, std::vector<WindowAxis> axes)
      : op_(op), x_(std::move(x)), w_(std::move(w)), axes_(std::move(axes)) {
    for (int i = 0; i < rank(); ++i) {
      if (axes_[i].stride > 1 && axes_[i].dilation > 1) insert_zeros(i);
    }
  }

  Value sums() const {
    Shape lengths;
    for (const WindowAxis& along : axes_) lengths.push_back(places(along) * along.stride);
    const Value phases = from_phases({});
    Value result = op_.reshaped(phases, joined({x_.size(0), phases.size(1)}, lengths));
    for (int i = 0; i < rank(); ++i) {
      const Size first = skipped(axes_[i]);
      result = ir::padded(op_, result, 2 + i, -first, first + axes_[i].count - lengths[i], 0);
    }
    return result;
  }

 private:
  struct Phases {
    std::int64_t first;
    std::int64_t count;
    std::int64_t taps;
  };

  int rank() const { return static_cast<int>(axes_.size()); }
  /// How many results of the first q lie in the padding.
  static Size skipped(const WindowAxis& along) {
    return along.before - floor_div(along.before, along.stride) * along.stride;
  }
  /// How many values of q the result needs.
  static Size places(const WindowAxis& along) {
    return floor_div(skipped(along) + along.count + (along.stride - 1), along.stride);
  }

  /// With a dilation as well as a stride the phases follow no simple pattern, so the input is
  /// spread out instead.
  void insert_zeros(int i) {
    Shape shape = x_.shape();
    shape.insert(shape.begin() + 3 + i, 1);
    const int stride = std::exchange(axes_[i].stride, 1);
    const Value spread = ir::padded(op_, op_.reshaped(x_, shape), 3 + i, 0, stride - 1, 0);
    shape = x_.shape();
    shape[2 + i] = shape[2 + i] * stride;
    x_ = op_.reshaped(spread, shape);
  }

  /// [batch, filters, q, r, q, r...], for the `chosen` phases of the first axes and all those of
  /// the others.
  Value from_phases(const std::vector<Phases>& chosen) const {
    const auto i = static_cast<int>(chosen.size());
    if (i == rank()) return product(chosen);
    const std::int64_t taps = axes_[i].taps.value();
    const std::int64_t stride = axes_[i].stride;
    const std::int64_t longer = taps % stride;
    std::vector<Operand> parts;
    for (const Phases& phases :
         {Phases{0, longer, taps / stride + 1}, Phases{longer, stride - longer, taps / stride}}) {
      if (phases.count == 0) continue;
      std::vector<Phases> more = chosen;
      more.push_back(phases);
      parts.emplace_back(from_phases(more));
    }
    return concat(parts, 3 + 2 * i);
  }

  Value product(const std::vector<Phases>& chosen) const {
    const Size groups = w_.size(0);
    const Size filters = w_.size(2);
    std::vector<WindowAxis> over_w;
    std::vector<WindowAxis> over_x;
    Shape interleaved{x_.size(0), groups * filters};
    for (int i = 0; i < rank(); ++i) {
      const WindowAxis& along = axes_[i];
      const auto [first, count, taps] = chosen[i];
      over_w.push_back({.taps = taps, .dilation = along.stride, .before = -first, .count = count});
      WindowAxis& reads = over_x.emplace_back(
          WindowAxis{.taps = taps, .dilation = along.dilation, .count = places(along)});
      reads.before = reads.span() - 1 - floor_div(along.before, along.stride);
      reads.after = reads.count + reads.span() - 1 - reads.before - x_.size(2 + i);
      interleaved.insert(interleaved.end(), {reads.count, count});
    }
    if (std::ranges::count(chosen, 0, &Phases::taps) > 0) {
      return op_.expand(op_.tensor(0, sum_type(x_)), interleaved);
    }
    Value taps = ir::windows(op_, w_, 3, over_w, 0);
    for (const int axis : ir::tap_axes(3, rank())) taps = slice(taps, axis, {}, {}, -1);
    // The filters of one phase stay together, so that the stores run along memory.
    const Shape phases = each(over_w, &WindowAxis::count);
    taps = op_.reshaped(transpose(taps, order(order({0}, 3, rank(), 2, {2, 1}), 4, rank(), 2)),
                        joined({groups, ir::product(phases) * filters, w_.size(1)},
                               each(over_w, &WindowAxis::taps)));
    const Value sums = op_.reshaped(
        correlate(op_, x_, taps, over_x),
        joined(joined({x_.size(0), groups}, phases, {filters}), each(over_x, &WindowAxis::count)));
    std::vector<int> axes{0, 1, 2 + rank()};
    for (int i = 0; i < rank(); ++i) axes.insert(axes.end(), {3 + rank() + i, 2 + i});
    return op_.reshaped(transpose(sums, axes), interleaved);
  }

  const Op& op_;
  Value x_;
  Value w_;
  std::vector<WindowAxis> axes_;
};

Value convolve_transposed(const Op& op, const Operand& input, const Operand& filters,
                          const Value* bias, const ConvOptions& options) {
  auto [x, w, axes, shown] = conv_operands(op, input, filters, options, true);
  const Shape& extra = options.output_padding;
  if (extra.size() != 1 && extra.size() != axes.size()) {
    op.fail("'output_padding' is ", extra, ", and needs one entry or one for each of ", axes.size(),
            " spatial axes");
  }
  for (int i = 0; i < std::ssize(axes); ++i) {
    WindowAxis& along = axes[i];
    if (!along.taps.is_constant()) op.fail("the window's size must be a constant: ", shown);
    along.count = (x.size(2 + i) - 1) * along.stride + along.span() - along.before - along.after +
                  extra[extra.size() == 1 ? 0 : i];
    op.require_le(1, along.count, cat("the padding leaves nothing of axis ", 2 + i, ": ", shown));
  }
  return with_bias(op, TransposedConv(op, x, w, axes).sums(), bias, x.dtype());
}

template <bool kTransposed>
Value conv_by_name(const ir::Call& call) {
  const ConvOptions options{call.get<std::vector<int>>("stride"), call.get<Shape>("padding"),
                            call.get<std::vector<int>>("dilation"), call.get<int>("groups"),
                            call.find<Shape>("output_padding").value_or(Shape{0})};
  if (options.padding == Shape{"same"} || options.padding == Shape{"valid"}) {
    call.op.fail("'padding' takes numbers; to keep the size, give dilation * (kernel - 1) / 2");
  }
  std::optional<Value> bias;
  if (call.operands.size() > 2) bias = call.op.tensor(call.operands[2]);
  return (kTransposed ? convolve_transposed : convolve)(call.op, call.operands[0], call.operands[1],
                                                        bias ? &*bias : nullptr, options);
}

}  // namespace

Value conv(const Operand& x, const Operand& w, const ConvOptions& options) {
  return convolve(Op("conv", {x, w}), x, w, nullptr, options);
}
Value conv(const Operand& x, const Operand& w, const Value& bias, const ConvOptions& options) {
  return convolve(Op("conv", {x, w, bias}), x, w, &bias, options);
}
const ir::Registration kConv(
    conv_by_name<false>,
    "conv(x: Value, w: Value, bias: Value | None = None, *, stride: int | Sequence[int] = 1, "
    "padding: Dimension | Sequence[Dimension] = 0, dilation: int | Sequence[int] = 1, "
    "groups: int = 1)",
    "As PyTorch's convolutions: `x` is [batch, channels, ...] with one to three more axes, and `w` "
    "is [filters, channels / groups, ...]. `padding` may have two entries for each axis.");

Value conv_transpose(const Operand& x, const Operand& w, const ConvOptions& options) {
  return convolve_transposed(Op("conv_transpose", {x, w}), x, w, nullptr, options);
}
Value conv_transpose(const Operand& x, const Operand& w, const Value& bias,
                     const ConvOptions& options) {
  return convolve_transposed(Op("conv_transpose", {x, w, bias}), x, w, &bias, options);
}
const ir::Registration kConvTranspose(
    conv_by_name<true>,
    "conv_transpose(x: Value, w: Value, bias: Value | None = None, *, "
    "stride: int | Sequence[int] = 1, padding: Dimension | Sequence[Dimension] = 0, "
    "output_padding: Dimension | Sequence[Dimension] = 0, dilation: int | Sequence[int] = 1, "
    "groups: int = 1)",
    "The gradient of `conv` with respect to its input. `w` is [channels, filters / groups, ...].");

}  // namespace andon
