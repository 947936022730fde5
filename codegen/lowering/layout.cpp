#include "codegen/lowering/layout.hpp"

#include "support/strings.hpp"

namespace andon::codegen {

std::string stride_name(int port, int axis) { return cat("#stride ", port, '.', axis); }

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
