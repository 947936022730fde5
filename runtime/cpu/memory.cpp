#include "runtime/cpu/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "support/checked.hpp"
#include "support/strings.hpp"

namespace andon::runtime {
namespace {

constexpr std::int64_t kAlignment = 256;
constexpr std::int64_t kHugePage = 2 << 20;
/// Blocks of at least this size ask for huge pages. Even one that fits in L2 gains from being
/// contiguous in physical memory.
constexpr std::int64_t kWorthHugePage = 512 << 10;

}  // namespace

Block::Block(std::int64_t bytes) : size_(round_up(std::max<std::int64_t>(bytes, 1), kAlignment)) {
  if (size_ < kWorthHugePage) {
    data_ = static_cast<std::byte*>(std::aligned_alloc(kAlignment, size_));
    if (data_ != nullptr) std::memset(data_, 0, size_);
  } else {
    mapped_ = size_ + kHugePage;
    mapping_ = mmap(nullptr, mapped_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping_ != MAP_FAILED) {
      void* start = mapping_;
      std::size_t space = mapped_;
      data_ = static_cast<std::byte*>(std::align(kHugePage, size_, start, space));
      madvise(data_, size_, MADV_HUGEPAGE);
    }
  }
  if (data_ == nullptr) {
    fail(ErrorKind::out_of_memory, "out of host memory for ", bytes, " bytes");
  }
}

Block::~Block() {
  if (mapping_ != nullptr) {
    munmap(mapping_, mapped_);
  } else {
    std::free(data_);
  }
}

ArenaPool::Lease::Lease(ArenaPool& pool, std::int64_t bytes)
    : pool_(pool), block_(pool.idle_.take()) {
  if (block_ && block_->size() >= bytes) return;
  // A sequence that grows by one token a call shouldn't need a new arena each time.
  const std::int64_t roomy = block_ ? block_->size() + block_->size() / 4 : 0;
  block_.reset();
  block_ = std::make_unique<Block>(std::max(bytes, roomy));
}

ArenaPool::Lease::~Lease() { pool_.idle_.give(std::move(block_)); }

}  // namespace andon::runtime
