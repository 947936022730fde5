// Splits hooks in two: a function that issues their loads early, and functions that use the values.
// A skeleton does other work between the two, while the loads are in flight.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/vulkan/emit/shader_writer.hpp"

namespace andon::codegen::vulkan {

class Prefetch {
 public:
  /// Adds `void fetch_<name>(Position at, int slot)`, which loads what `roots` need for a run of
  /// `lanes` along `axis` into one of `slots` sets of registers. The run must be in bounds.
  Prefetch(ShaderWriter& writer, std::string name, std::span<const ir::ExprId> roots, int axis,
           int lanes, int slots);

  /// Adds `function`, over the same run, with the fetched values as further inputs. Gives the
  /// statements that call it where `at` and `slot` are defined. `inputs` and `outputs` are the
  /// arguments for its own operands, each after a comma.
  std::string use(Function function, std::string_view inputs, std::string_view outputs) const;
  /// The array, indexed by slot, that holds what a load has fetched.
  std::string registers(ir::ExprId load) const;

 private:
  struct Load {
    ir::ExprId id = ir::kNoExpr;
    /// When not 0, the run is kept as this many 32-bit words. They take fewer registers than its
    /// values, and nothing waits for them until they are unpacked.
    int words = 0;
    std::string packed{};  ///< When set, it is kept as the `Run_` with this suffix, likewise.
  };

  int words_of(ir::ExprId load) const;
  std::string fetch_words(const Load& load) const;

  ShaderWriter& writer_;
  const ir::Kernel& kernel_;
  std::string name_;
  int axis_;
  int lanes_;
  std::vector<Load> loads_;
};

}  // namespace andon::codegen::vulkan
