#include "codegen/lowering/layout.hpp"

#include <algorithm>
#include <numeric>

#include "support/strings.hpp"

namespace andon::codegen {

std::string stride_name(int port, int axis) { return cat("#stride ", port, '.', axis); }

void find_dense_order(const Dims& shape, const Dims& strides, std::vector<int>& order) {
  order.resize(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int axis) { return std::pair(strides[axis], -axis); });
  std::int64_t dense = 1;
  for (const int axis : order) {
    if (shape[axis] != 1 && strides[axis] != dense) {
      order.clear();
      return;
    }
    dense *= shape[axis];
  }
}

std::vector<int> contiguous_axes(const std::vector<Layout>& layouts) {
  std::vector<int> axes;
  for (const Layout& layout : layouts) {
    int& found = axes.emplace_back(-1);
    for (int axis = 0; axis < std::ssize(layout.strides); ++axis) {
      if (layout.strides[axis] == StrideClass::one) found = axis;
    }
  }
  return axes;
}

}  // namespace andon::codegen
