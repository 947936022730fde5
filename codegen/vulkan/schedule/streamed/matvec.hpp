// How the products of one row with several matrices run on a GPU, in one pass.
//
// A workgroup is divided into thread groups, each of which takes a few columns of one segment. A
// group covers k one *block* at a time, and each of its threads takes a few *chunks* of each block.
// A thread computes just the part of the row that it multiplies, so the row needs no shared memory.
// Quantised columns are read so quickly that computing the row would take most of the time, so
// there a group takes its columns in several *rounds*, which share that work.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "codegen/vulkan/schedule/scheduler.hpp"

namespace andon::codegen::vulkan {

struct MatvecCandidate {
  int threads = 1;     ///< In the workgroup: a power of two.
  int group_size = 1;  ///< Likewise, in a group.
  /// How many loads from the matrices each thread aims to have in flight.
  int loads = 1;
  int rounds = 1;
  bool operator==(const MatvecCandidate&) const = default;
};

struct MatvecCode {
  struct Segment {
    int columns_each = 1;  ///< For each group, in each round.
    int rounds = 1;
    std::int64_t workgroups = 0;
  };

  int threads = 1;
  int group_size = 1;
  int lanes = 1;   ///< Consecutive positions along k in a chunk. It divides the extent of k.
  int chunks = 1;  ///< For each thread, in each block.
  std::int64_t blocks = 1;
  /// How many adjacent threads combine their sums by shuffles. The rest goes through shared memory.
  int shuffle_span = 1;
  int most_sums = 1;  ///< That a group makes in any segment.
  /// How the quantised products take the row.
  ir::ByteOperand byte_operand = ir::ByteOperand::none;
  std::vector<Segment> segments;  ///< Their workgroups are numbered in this order.
};

std::unique_ptr<Scheduler<MatvecCandidate>> matvec_scheduler(const ScheduleRequest& request);

}  // namespace andon::codegen::vulkan
