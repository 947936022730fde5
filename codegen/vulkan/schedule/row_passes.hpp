// A reduce kernel as a sequence of passes over its row, with the values that each thread keeps in
// registers from one pass to the next.
#pragma once

#include <vector>

#include "ir/kernel/kernel.hpp"

namespace andon::codegen::vulkan {

struct RowPass {
  /// Two stages that share this pass, as in an online softmax or an argmax.
  struct Online {
    int max = 0;            ///< One of `stages`.
    int sum = 0;            ///< The sum of exp(x - max), which is rescaled as the max grows.
    bool searches = false;  ///< `sum` is instead the first position of the max.
  };
  /// The stages whose hooks it runs. The last pass has none: it runs `per_element`.
  std::vector<int> stages;
  std::vector<Online> online;
  std::vector<ir::ExprId> effects;

  /// Loads that are issued before the rest of its work.
  std::vector<ir::ExprId> prefetched_loads;
  /// Values that it finds in registers, from its prefetched loads or from an earlier pass.
  std::vector<ir::ExprId> live_in;
  /// Values that it computes and leaves in registers for a later pass.
  std::vector<ir::ExprId> live_out;
};

struct RowPasses {
  std::vector<RowPass> list;
  /// The most 32-bit words that are live at once for each element of the row; at least 1.
  int live_words = 1;
  /// Whether a pass after the first finds any of the row's values in registers.
  bool reuses_values = false;
};

/// For a row that is read once and stays in registers.
RowPasses row_passes_in_registers(const ir::Kernel& kernel);
/// For a row that each pass reads again. A max and its sum of exponentials then share a pass.
RowPasses streamed_row_passes(const ir::Kernel& kernel);

}  // namespace andon::codegen::vulkan
