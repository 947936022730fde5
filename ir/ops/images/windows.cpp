#include "ir/ops/images/windows.hpp"

#include <algorithm>

namespace andon::ir {

int spatial_rank(const Op& op, const Value& x) {
  if (x.rank() < 3 || x.rank() > 5) {
    op.fail("it takes [batch, channels] and one to three more axes, and ", op.show(x, "the input"));
  }
  return x.rank() - 2;
}

std::vector<int> for_each_axis(const Op& op, std::string_view name, std::vector<int> given,
                               int rank) {
  const Dims shown(given.begin(), given.end());
  if (given.size() == 1) given.resize(rank, shown[0] > 0 ? static_cast<int>(shown[0]) : 0);
  if (std::ssize(given) != rank) {
    op.fail("'", name, "' is ", shown, ", and needs one entry or one for each of ", rank,
            " spatial axes");
  }
  if (std::ranges::min(given) < 1 || std::ranges::max(given) > kLongestStep) {
    op.fail("'", name, "' is ", shown, ", and must be from 1 to ", kLongestStep);
  }
  return given;
}

std::vector<WindowAxis> window_axes(const Op& op, const Shape& taps, const std::vector<int>& stride,
                                    const Shape& padding, const std::vector<int>& dilation) {
  const auto rank = static_cast<int>(taps.size());
  const std::vector<int> strides = for_each_axis(op, "stride", stride, rank);
  const std::vector<int> dilations = for_each_axis(op, "dilation", dilation, rank);
  const bool has_pairs = padding.size() == 2 * taps.size();
  if (padding.size() != 1 && padding.size() != taps.size() && !has_pairs) {
    op.fail("'padding' is ", padding, ", and needs one entry, or one or two for each of ", rank,
            " spatial axes");
  }
  std::vector<WindowAxis> axes;
  for (std::size_t i = 0; i < taps.size(); ++i) {
    op.require_le(1, taps[i], cat("the window ", taps, " is empty"));
    const std::size_t first = has_pairs ? 2 * i : std::min(i, padding.size() - 1);
    axes.push_back({taps[i], strides[i], dilations[i], padding[first],
                    padding[has_pairs ? first + 1 : first]});
  }
  return axes;
}

void count_windows(const Op& op, const Value& x, std::vector<WindowAxis>& axes,
                   const std::string& operands) {
  for (int i = 0; i < std::ssize(axes); ++i) {
    WindowAxis& along = axes[i];
    const Size length = along.before + x.size(2 + i) + along.after;
    op.require_le(along.span(), length,
                  cat("a window spans ", along.span(), " elements of axis ", 2 + i,
                      ", which has only ", length, " with its padding: ", operands));
    along.count = floor_div(length - along.span(), along.stride) + 1;
  }
}

Value windows(const Op& op, Value x, int first, std::span<const WindowAxis> axes,
              const Operand& fill) {
  const Value outside = op.tensor(fill, x.dtype());
  for (auto i = static_cast<int>(axes.size()); i-- > 0;) {
    const WindowAxis& along = axes[i];
    Shape shape = x.shape();
    shape[first + i] = along.count;
    shape.insert(shape.begin() + first + i + 1, along.taps);
    x = op.add({.kind = NodeKind::window,
                .dtype = x.dtype(),
                .shape = shape,
                .axes = {first + i},
                .sizes = {-along.before},
                .steps = {along.stride, along.dilation}},
               {x, outside});
  }
  return x;
}

Value padded(const Op& op, const Value& x, int axis, const Size& before, const Size& after,
             const Operand& fill) {
  if (before == 0 && after == 0) return x;
  Shape shape = x.shape();
  shape[axis] = before + shape[axis] + after;
  const WindowAxis along{.before = before, .after = after, .count = shape[axis]};
  return op.reshaped(windows(op, x, axis, std::span(&along, 1), fill), shape);
}

std::vector<int> tap_axes(int first, int rank) {
  std::vector<int> axes(rank);
  for (int i = 0; i < rank; ++i) axes[i] = first + 2 * i + 1;
  return axes;
}

// An attribute has no type for text, so a word arrives as the name of a size.
int chosen_word(const Call& call, std::string_view name,
                std::initializer_list<std::string_view> words) {
  const Size* given = std::get_if<Size>(&call.attributes.find(name)->second);
  std::string listed;
  for (const std::string_view& word : words) {
    if (given != nullptr && *given == Size::named(std::string(word))) {
      return static_cast<int>(&word - words.begin());
    }
    listed += cat(listed.empty() ? "" : ", ", word);
  }
  call.op.fail("'", name, "' must be one of ", listed,
               given != nullptr ? cat(", and is ", *given) : "");
}

}  // namespace andon::ir
