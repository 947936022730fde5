// What of a plan depends on its named sizes. Equal layers repeat the same few expressions, so a
// module can follow new sizes by evaluating one step and one buffer of each class.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "codegen/sizing/sized_plan.hpp"
#include "ir/module/module.hpp"

namespace andon::codegen {

/// Steps are in one class if they have the same kernel and the same expressions for its parameters.
/// Buffers are if they have the same type and shape, and both or neither are scratch.
struct SizeClasses {
  explicit SizeClasses(const ir::Plan& plan);

  std::vector<int> of_step;    ///< Each step's class, or -1 if no named size affects it.
  std::vector<int> of_buffer;  ///< Likewise.
  std::vector<int> steps;      ///< The first step of each class.
  std::vector<int> buffers;    ///< Likewise.
};

/// A class of steps at given sizes.
struct ClassWork {
  /// All that a loaded module fixes, such as the code. Work with an equal key can take the place of
  /// the module's own, if its workspace fits.
  std::string key;
  std::int64_t workspace_bytes = 0;
  ir::Work work;
};
ClassWork class_work(const ir::Kernel& kernel, ir::Parameters parameters, const Target& target,
                     const Sizing& sizing);

/// Bytes of the arena for the workspace of each class of steps, and for each class of buffers.
struct Room {
  std::vector<std::int64_t> workspaces;
  std::vector<std::int64_t> buffers;

  bool holds(const Room& needed) const;
  /// Enlarges each part that is smaller than `needed`, by enough that a size which creeps up seldom
  /// outgrows it again.
  void grow_to(const Room& needed);
  bool operator==(const Room&) const = default;
};

/// Gives each step and buffer the room of its class. Call it before `place_buffers`.
void leave_room(SizedPlan& sized, const SizeClasses& classes, const Room& room);

}  // namespace andon::codegen
