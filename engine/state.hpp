// A call's updated inputs: whether their memory may be written, and the writes that are made or
// undone without a kernel. codegen/passes/updates.hpp says how a call changes them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/engine.hpp"
#include "runtime/strided.hpp"

namespace andon::engine {

/// Checks that each updated input has its memory to itself. One call uses it at a time.
class AliasCheck {
 public:
  /// The arguments must outlive this.
  AliasCheck(const Engine::Description& description, std::span<const Tensor> weights);

  /// It is an input error if elements of an updated input share memory with each other, or with any
  /// other input, weight or output. A repeated check allocates nothing.
  void check(std::span<const Tensor> inputs, std::span<const Tensor> outputs);

 private:
  enum class Role : std::uint8_t { updated, input, weight, output };
  struct Extent {
    std::uintptr_t allocation = 0;  ///< On a device; 0 on the host.
    runtime::Reach bytes;
    const Tensor* tensor = nullptr;
    Role role = Role::input;
    std::size_t port = 0;

    bool operator<(const Extent& other) const;
  };
  static void add(std::vector<Extent>& extents, const Tensor& tensor, Role role, std::size_t port);
  void check_pair(const Extent& a, const Extent& b) const;
  std::string name_of(const Extent& extent) const;

  const Engine::Description& description_;
  std::vector<bool> updated_;    ///< By input.
  std::vector<Extent> weights_;  ///< Sorted.
  std::vector<Extent> ports_;
  std::vector<Extent> all_;
};

/// The tensors of a call whose kernels have run.
struct CallState {
  const ir::Graph& prepared;
  const SizeValues& sizes;
  std::span<const Tensor> inputs;
  std::span<const Tensor> outputs;  ///< With the hidden ones, which are where the inputs are.
};

// These copy bytes. So they keep every bit, need nothing compiled, and can't be interrupted.

/// Puts back what the writes in place overwrote.
void undo_writes(const CallState& call);
/// Makes the writes in place again, after `undo_writes`.
void redo_writes(const CallState& call);
/// Makes every write, for the reference device.
void make_writes(const CallState& call);

}  // namespace andon::engine
