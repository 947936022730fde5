// The argument tables of all of a module's dispatches, in memory that the host can write between
// calls.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/module/module.hpp"
#include "runtime/vulkan/buffer.hpp"

namespace andon::runtime::vulkan {

/// Addresses that may change from call to call are offsets from a *base*: the inputs come first,
/// then the outputs, then the arena.
class ArgumentTables {
 public:
  /// `resident` has the address of each of the module's buffers that is a weight or a constant.
  ArgumentTables(Device& device, const ir::Module& module, std::span<const std::uint64_t> resident,
                 std::uint64_t status);

  std::uint64_t address(std::size_t dispatch) const {
    return memory_.address() + first_word_[dispatch] * sizeof(std::uint64_t);
  }
  std::size_t arena_base() const { return bases_.size() - 1; }
  /// Rewrites the words that depend on this base, if it has moved.
  void set_base(std::size_t base, std::uint64_t address);

 private:
  struct Base {
    struct Use {
      std::size_t word = 0;
      std::int64_t offset = 0;
    };
    std::uint64_t address = 0;
    std::vector<Use> uses;
  };

  std::vector<std::size_t> first_word_;
  std::vector<Base> bases_;
  Buffer memory_;
};

}  // namespace andon::runtime::vulkan
