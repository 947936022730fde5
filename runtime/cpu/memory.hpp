// Memory for packed weights and arenas.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "runtime/idle_pool.hpp"

namespace andon::runtime {

/// A block of host memory, zeroed and aligned to 256 bytes. A large block asks for huge pages.
class Block {
 public:
  explicit Block(std::int64_t bytes);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block();
  std::byte* data() const { return data_; }
  std::int64_t size() const { return size_; }

 private:
  std::int64_t size_;
  std::byte* data_ = nullptr;
  void* mapping_ = nullptr;
  std::size_t mapped_ = 0;
};

/// The arenas that no call is using.
class ArenaPool {
 public:
  /// An arena of at least `bytes`, for as long as this lives.
  class Lease {
   public:
    Lease(ArenaPool& pool, std::int64_t bytes);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();
    std::byte* data() const { return block_->data(); }

   private:
    ArenaPool& pool_;
    std::unique_ptr<Block> block_;
  };

 private:
  IdlePool<Block> idle_;
};

}  // namespace andon::runtime
