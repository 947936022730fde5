#include "codegen/vulkan/schedule/streamed/matvec.hpp"

#include <algorithm>
#include <numeric>

#include "codegen/vulkan/schedule/access.hpp"
#include "codegen/vulkan/schedule/choices.hpp"
#include "codegen/vulkan/schedule/extents.hpp"
#include "codegen/vulkan/schedule/gpu_traits.hpp"
#include "support/strings.hpp"

namespace andon::codegen::vulkan {
namespace {

class MatvecScheduler final : public Scheduler<MatvecCandidate> {
 public:
  explicit MatvecScheduler(const ScheduleRequest& request)
      : request_(request),
        target_(request.target.gpu),
        kernel_(request.kernel),
        body_(std::get<ir::MatvecBody>(kernel_.body)),
        depth_(extent_at(request, kDepthAxis)) {
    std::vector<ir::ExprId> matrices;
    for (const ir::MatvecBody::Segment& segment : body_.segments) {
      most_products_ = std::max(most_products_, static_cast<int>(segment.products.size()));
      for (const auto& product : segment.products) {
        matrices.push_back(product.b.value);
        if (product.byte_operand != ir::ByteOperand::none && target_.integer_dot)
          byte_operand_ = product.byte_operand;
      }
    }
    const std::vector<ir::ExprId> loads = outermost_loads(kernel_.expr, matrices);
    is_quantized_ = !loads.empty() && std::ranges::all_of(loads, [&](ir::ExprId id) {
      return ir::reads_along_row(kernel_, id, kDepthAxis);
    });
    lanes_ = static_cast<int>(std::gcd<std::int64_t>(widest_run(loads), depth_));
    const auto is_whole = [&](ir::ExprId id) {
      return reads_whole_runs(kernel_, id, kDepthAxis, lanes_);
    };
    if (std::ranges::none_of(loads, is_whole)) byte_operand_ = ir::ByteOperand::none;
  }

  std::vector<MatvecCandidate> candidates() const override {
    const MatvecCandidate best = cheapest();
    std::vector list{best};
    for (const int threads : {best.threads / 2, best.threads, best.threads * 2}) {
      if (threads < 1 || threads > largest_workgroup(target_)) continue;
      for (const int size : {best.group_size / 4, best.group_size, best.group_size * 2}) {
        for (const int loads : {best.loads / 2, best.loads, best.loads * 2}) {
          const MatvecCandidate candidate{threads, std::clamp(size, 1, threads), std::max(loads, 1),
                                          best.rounds};
          if (fits(lay_out(candidate))) add_if_new(list, candidate);
        }
      }
    }
    return list;
  }

  MatvecCandidate cheapest() const override {
    const bool compact = wants_compact_code(target_);
    int threads = std::min(compact ? 64 : target_.unit.default_threads, largest_workgroup(target_));
    for (;; threads /= 2) {
      // Four loads measured quickest, if that leaves two columns to share each piece of the row.
      MatvecCandidate candidate{threads, group_size_for(threads),
                                compact ? 4 : std::max(4, 2 * most_products_)};
      // Integer dot products hold the row in few registers, which leaves room for more loads. That
      // measured quicker only where a row is short enough for a workgroup to have several groups.
      if (byte_operand_ != ir::ByteOperand::none && !compact && candidate.group_size < threads) {
        candidate.loads = std::max(candidate.loads, 8);
      }
      if (has_fewest_registers(target_)) candidate.loads = most_products_;
      // With too few workgroups for the device, each takes fewer columns.
      while (candidate.loads > 2 && !compact &&
             workgroups(lay_out(candidate)) < target_.compute_units) {
        candidate.loads /= 2;
      }
      if (is_quantized_) add_rounds(candidate);
      const std::int64_t bytes = shared_bytes(lay_out(candidate));
      if (bytes <= target_.shared_bytes) return candidate;
      if (threads == 1) refuse_shared_memory(target_, bytes);
    }
  }

  Schedule realize(const MatvecCandidate& candidate) && override {
    MatvecCode code = lay_out(candidate);
    if (!within_loop_limit(code)) {
      fail(ErrorKind::limit, "a sum of ", depth_,
           " terms needs longer loops than the device's limit (max_loop_iterations) of ",
           target_.max_loop_iterations);
    }
    const std::int64_t columns =
        std::int64_t{code.segments.front().columns_each} * code.segments.front().rounds;
    const std::int64_t each = std::int64_t{code.lanes} * code.chunks;
    const int subgroup = std::min(target_.subgroup_size, code.threads);
    const int per_group = std::min(code.group_size, subgroup);
    const Tiling tiling{{1, columns * (code.threads / code.group_size), each * code.group_size},
                        {1, columns * (subgroup / per_group), each * per_group},
                        {1, columns, each}};
    const GpuPass pass{.workgroups = workgroups(code)};
    return make_schedule(
        request_,
        byte_operand_ == ir::ByteOperand::none ? "streamed" : "streamed, by integer dot products",
        tiling,
        /*workspace_bytes=*/0, {.code = std::move(code), .passes = {pass}});
  }

 private:
  static constexpr int kColumnAxis = 0;
  static constexpr int kDepthAxis = 1;
  /// More chunks than this would leave too few columns to share each piece of the row.
  static constexpr int kMostChunks = 4;

  /// How many positions along k one access of the matrices can read.
  int widest_run(std::span<const ir::ExprId> loads) const {
    const bool short_runs = wants_compact_code(target_) || has_fewest_registers(target_);
    int run = is_quantized_ ? (short_runs ? 8 : 16) : kWidestAccess / size_of(f16);
    for (const ir::ExprId id : loads) {
      if (const ir::PackedBlocksPtr& packed = kernel_.buffer(id).packed) {
        run = std::min(run, static_cast<int>(packed->shared_run()));
      }
      if (!kernel_.expr[id].varies_along(kColumnAxis) ||
          !kernel_.access(id).strides[kDepthAxis].is(1)) {
        continue;
      }
      const RunAlignment alignment = run_alignment(kernel_, id, kDepthAxis, run);
      const int bytes = alignment.may_be_better ? kWidestAccess : alignment.bytes;
      run = std::min(run, bytes / size_of(kernel_.buffer(id).dtype));
    }
    return run;
  }

  std::int64_t chunks_in_row() const { return depth_ / lanes_; }
  bool shuffles(int threads) const {
    return target_.pins_subgroup_size && threads >= target_.subgroup_size;
  }

  /// The largest group that leaves few of its threads idle at the end of k. Large groups hold the
  /// least of the row in each thread.
  int group_size_for(int threads) const {
    // Without shuffles, one thread adds up the sums of a whole group.
    constexpr int kMostSerialSums = 32;
    int size = shuffles(threads) ? threads : std::min(threads, kMostSerialSums);
    while (size > 1 && 4 * round_up(chunks_in_row(), size) > 5 * chunks_in_row()) size /= 2;
    return size;
  }

  /// Takes as many rounds as leave one wave of workgroups, within the limits of the device.
  void add_rounds(MatvecCandidate& candidate) const {
    constexpr int kMostRounds = 16;
    const std::int64_t resident_threads = target_.unit.row_threads;
    const std::int64_t wave =
        target_.compute_units * std::max<std::int64_t>(resident_threads / candidate.threads, 1);
    for (MatvecCandidate next = candidate;
         next.rounds < kMostRounds && workgroups(lay_out(candidate)) > wave; candidate = next) {
      ++next.rounds;
      if (!fits(lay_out(next))) return;
    }
  }

  MatvecCode lay_out(const MatvecCandidate& candidate) const {
    const auto [threads, size, loads, most_rounds] = candidate;
    MatvecCode code{
        .threads = threads, .group_size = size, .lanes = lanes_, .byte_operand = byte_operand_};
    const std::int64_t steps = ceil_div(chunks_in_row(), size);
    // A narrow load takes fewer registers, and more of them are needed to keep memory busy.
    const int in_flight = lanes_ <= 2 ? 2 * loads : loads;
    code.blocks = ceil_div(steps, std::clamp(in_flight / most_products_, 1,
                                             is_quantized_ ? kMostChunks / 2 : kMostChunks));
    code.chunks = static_cast<int>(ceil_div(steps, code.blocks));
    code.shuffle_span = shuffles(threads) ? std::min(size, target_.subgroup_size) : 1;
    for (const ir::MatvecBody::Segment& segment : body_.segments) {
      const int products = std::max(static_cast<int>(segment.products.size()), 1);
      // Each of a workgroup's columns is stored by a thread of its own.
      const int each = std::clamp(in_flight / (products * code.chunks), 1, size);
      const int rounds = std::min(most_rounds, size / each);
      code.segments.push_back(
          {each, rounds, ceil_div(segment.columns, threads / size * each * rounds)});
      code.most_sums = std::max(code.most_sums, each * rounds * products);
    }
    return code;
  }

  static std::int64_t workgroups(const MatvecCode& code) {
    std::int64_t count = 0;
    for (const MatvecCode::Segment& segment : code.segments) count += segment.workgroups;
    return count;
  }

  std::int64_t shared_bytes(const MatvecCode& code) const {
    std::int64_t each = std::int64_t{code.most_sums} * value_bytes(ir::Type::f32);
    for (const ir::Stage& stage : body_.stages) {
      each += value_bytes(kernel_.expr[stage.hook.value].type);
    }
    return each * (code.threads / code.shuffle_span);
  }

  bool within_loop_limit(const MatvecCode& code) const {
    const int rounds = std::ranges::max(code.segments, {}, &MatvecCode::Segment::rounds).rounds;
    const std::int64_t each_loop = loop_iterations(code.blocks) * loop_iterations(rounds) +
                                   loop_iterations(code.group_size / code.shuffle_span);
    return target_.max_loop_iterations == 0 ||
           (std::ssize(body_.stages) + 1) * each_loop <= target_.max_loop_iterations / 2;
  }

  bool fits(const MatvecCode& code) const {
    return shared_bytes(code) <= target_.shared_bytes && within_loop_limit(code);
  }

  const ScheduleRequest& request_;
  const GpuTarget& target_;
  const ir::Kernel& kernel_;
  const ir::MatvecBody& body_;
  std::int64_t depth_;
  int most_products_ = 1;  ///< In any segment.
  int lanes_ = 1;
  bool is_quantized_ = false;  ///< Every matrix is.
  ir::ByteOperand byte_operand_ = ir::ByteOperand::none;
};

}  // namespace

std::unique_ptr<Scheduler<MatvecCandidate>> matvec_scheduler(const ScheduleRequest& request) {
  return std::make_unique<MatvecScheduler>(request);
}

}  // namespace andon::codegen::vulkan
