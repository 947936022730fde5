// The CPU's scheduler for a matvec, whose time is that of reading its matrices once.
#include <algorithm>
#include <cmath>
#include <set>

#include "codegen/cpu/schedule/distance.hpp"
#include "codegen/cpu/schedule/lane_strides.hpp"
#include "codegen/cpu/schedule/quantized.hpp"
#include "codegen/cpu/schedule/schedulers.hpp"
#include "codegen/long_sums.hpp"
#include "support/checked.hpp"

namespace andon::codegen::cpu {
namespace {

constexpr int kColumnAxis = 0;
constexpr int kDepthAxis = 1;

/// About what one core reads from main memory in a cycle.
constexpr double kMemoryBytesPerCycle = 4;
/// A core reads main memory fastest from a few places at once, each of them in order.
constexpr std::int64_t kMatvecStreams = 4;
/// Each stream of dot products runs through its own part of a block of this many columns.
constexpr std::int64_t kDotColumns = 128;
/// Matrices that are contiguous along the columns are read in pieces this wide, whose sums stay in
/// L1.
constexpr std::int64_t kAxpyColumns = 2048;
/// A task reads at least this much, since its streams start cold and it computes the row again.
constexpr double kMatvecTaskBytes = 128 << 10;
/// With quantised matrices the row takes longer to prepare, and the columns less time to read.
constexpr double kTaskBytesPerRowElement = 96;
/// Several tasks for each thread let the others take over from one that is late.
constexpr double kMatvecTasksPerThread = 16;

/// The bytes that a segment reads for each column and each step of the depth. Products that read
/// the same buffer, as the two halves of a rotation do, share most of their reads.
double bytes_per_step(const ir::Kernel& kernel, const ir::MatvecBody::Segment& segment) {
  std::set<int> buffers;
  for (const ir::MatvecBody::Product& product : segment.products) {
    for (const ir::ExprId id : ir::needed(kernel.expr, product.b)) {
      const ir::Instr& instr = kernel.expr[id];
      if ((is_access(instr) || instr.form == ir::Form::dequantize) &&
          instr.varies_along(kColumnAxis) && instr.varies_along(kDepthAxis)) {
        buffers.insert(kernel.access(id).buffer);
      }
    }
  }
  double bytes = 0;
  for (const int buffer : buffers) bytes += kernel.buffers[buffer].bytes_per_element();
  return buffers.empty() ? 1 : bytes;
}

}  // namespace

MatvecScheduler::MatvecScheduler(const SizedKernel& sized)
    : sized_(sized), body_(std::get<ir::MatvecBody>(sized.kernel.body)) {
  for (const ir::MatvecBody::Segment& segment : body_.segments) {
    MatvecChoices::Segment& chosen = segments_.emplace_back();
    chosen.block_columns = kDotColumns;
    std::int64_t float_products = 0;
    for (const ir::MatvecBody::Product& product : segment.products) {
      const ir::ExprId weight = streamed_weight(sized.kernel, product.b, kDepthAxis);
      const bool as_bytes = product.byte_operand != ir::ByteOperand::none;
      if (weight != ir::kNoExpr && (as_bytes || !is_long_sum(sized.extent(kDepthAxis)))) {
        chosen.methods.push_back(ProductMethod::quantized);
        has_quantized_ = true;
        if (as_bytes) byte_operand_ = product.byte_operand;
        if (!follows_tiles(sized.kernel, weight, kColumnAxis))
          tabled_buffers_.insert(sized.kernel.access(weight).buffer);
        continue;
      }
      ++float_products;
      chosen.methods.push_back(skinny_method(sized, product.b, kDepthAxis, kColumnAxis));
      if (chosen.methods.back() != ProductMethod::axpys) continue;
      chosen.block_columns = kAxpyColumns;
      has_axpys_ = true;
    }
    // Half of the registers are left for the operands.
    const int accumulators = sized.target.vector_registers / 2;
    while (2 * float_products * chosen.streams <= accumulators && chosen.streams < sized.lanes) {
      chosen.streams *= 2;
    }
    const double bytes = bytes_per_step(sized.kernel, segment);
    // A product's arithmetic takes about as long as reading half a byte does.
    chosen.unit_work = std::lround(32 * bytes) + 16 * float_products;
    bytes_ += bytes * static_cast<double>(segment.columns * sized.extent(kDepthAxis));
  }
  threads_ = sized.threads_for(bytes_ / kMemoryBytesPerCycle);
}

MatvecCandidate MatvecScheduler::preferred() const {
  // Narrower tasks would read a matrix that is contiguous along its columns in shorter pieces.
  if (threads_ == 1 || has_axpys_) return {kMatvecStreams, threads_};
  const double task_bytes = std::max(
      kMatvecTaskBytes, kTaskBytesPerRowElement *
                            static_cast<double>(has_quantized_ ? sized_.extent(kDepthAxis) : 0));
  const double each = std::clamp(bytes_ / threads_ / task_bytes, 1.0, kMatvecTasksPerThread);
  return {kMatvecStreams, threads_ * static_cast<std::int64_t>(each)};
}

std::vector<MatvecCandidate> MatvecScheduler::alternatives() const {
  const auto [streams, parts] = preferred();
  return {{streams / 2, parts}, {streams * 2, parts}, {streams, threads_}, {streams, parts * 2}};
}

double MatvecScheduler::cost(const MatvecCandidate& candidate) const {
  return distance(candidate, preferred());
}

Schedule MatvecScheduler::realize(const MatvecCandidate& candidate) const {
  const ir::Kernel& kernel = sized_.kernel;
  const std::int64_t depth = sized_.extent(kDepthAxis);
  MatvecChoices matvec{
      .segments = segments_, .has_quantized = has_quantized_, .byte_operand = byte_operand_};
  std::int64_t products = 0;
  std::int64_t block = 0;
  for (MatvecChoices::Segment& segment : matvec.segments) {
    segment.streams = std::min(segment.streams, static_cast<int>(candidate.streams));
    products = std::max(products, std::ssize(segment.methods));
    block = std::max(block, segment.block_columns);
  }
  ScheduleBuilder builder(sized_, threads_);
  builder.share(candidate.parts);
  matvec.row_in_place = !has_axpys_ && !has_quantized_ && body_.stages.empty() &&
                        is_dense_matrix(kernel, body_.a, kColumnAxis, kDepthAxis, f32);
  if (!matvec.row_in_place)
    matvec.row = builder.matrix(1, has_quantized_ ? round_up(depth, kRecordElements) : depth, true);
  if (byte_operand_ != ir::ByteOperand::none)
    matvec.byte_row = builder.allocate(ceil_div(depth, kRecordElements) * kRecordBytes);
  for (const int buffer : tabled_buffers_) {
    const std::int64_t tiles = kernel.buffers[buffer].packed->tiles();
    matvec.tables.push_back(
        {buffer, builder.allocate(tiles), builder.allocate(4 * MatvecChoices::kUnit * tiles)});
  }
  matvec.sums = builder.matrix(products + 1, block, true);
  builder.choices.code.body = std::move(matvec);
  const TileSize task{1, ceil_div(sized_.extent(kColumnAxis), candidate.parts), depth};
  std::string method = has_axpys_ ? "one row, by rows of B" : "one row, by dot products";
  if (has_quantized_) method = "one row, quantised";
  if (byte_operand_ != ir::ByteOperand::none) method += ", by integer dot products";
  return builder.finish(std::move(method), {task, task, {1, candidate.streams, sized_.lanes}});
}

}  // namespace andon::codegen::cpu
