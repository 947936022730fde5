#include "codegen/planner/gpu_reduce.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "ir/checked.hpp"
#include "ir/strings.hpp"

namespace andon::planner {
namespace {

/// What a thread takes of a row that is held. Less than a stream needs, since many rows overlap.
constexpr int kHeldBytes = 32;
/// Elements that a thread has in flight when it streams.
constexpr int kUsualElements = 16;
/// 32-bit words of a row that a thread may hold. The largest workgroup leaves each thread 64
/// registers on the GPUs that have the fewest.
constexpr int kMostWords = 32;
/// Threads that read side by side cover at least this much: a cache line.
constexpr int kLineBytes = 128;
/// Threads that read side by side across rows, where there are that many slots.
constexpr int kUsualSlots = 32;
/// The most terms that a thread adds one after another. It bounds the rounding error of long sums.
constexpr int kLongestChain = 256;
/// Across rows, a named length is planned as the next of these.
constexpr std::array<std::int64_t, 4> kLengthsAcross{8, 32, 128, 512};

class Chooser {
 public:
  explicit Chooser(const ScheduleRequest& request)
      : request_(request),
        target_(request.target.gpu),
        kernel_(request.kernel),
        body_(std::get<ir::ReduceBody>(kernel_.body)),
        traffic_(kernel_) {
    choices_.across = axis_across_rows(kernel_, traffic_);
    // Across rows each lane has accumulators of its own, so there are fewer lanes.
    choices_.lanes = across() ? std::min(traffic_.dividing_lanes(choices_.across), 4)
                              : traffic_.dividing_lanes(kernel_.rank() - 1);
    if (!across() && !request.wide_offsets && aligned_by_chance(kernel_, request.parameters)) {
      const int lanes = Traffic(assume_aligned(kernel_)).dividing_lanes(kernel_.rank() - 1);
      choices_.aligned = lanes > choices_.lanes;
      choices_.lanes = std::max(lanes, choices_.lanes);
    }
    slots_ = count_rows(request) / choices_.rows_in_slot();
    most_threads_ = most_threads(target_);
    while (shared_bytes(most_threads_) > target_.shared_bytes) {
      if (most_threads_ == 1) refuse_shared_memory(target_, shared_bytes(1));
      most_threads_ /= 2;
    }
    usual_threads_ = std::min(kUsualThreads, most_threads_);
  }

  Schedule schedule() {
    choices_.sweeps = sweeps_in_registers(kernel_);
    if (!hold()) stream();
    choices_.shuffles = can_shuffle(choices_.threads);
    const std::int64_t groups = ir::ceil_div(slots_, choices_.slots_in_workgroup());
    Schedule schedule{.method = choices_.streamed ? "rows streamed" : "rows in registers",
                      .tiling = tiling_of(target_, choices_),
                      .wide_offsets = request_.wide_offsets,
                      .variant = ir::cat(choices_.streamed ? "streamed, " : "held, ",
                                         variant_of(choices_, request_.wide_offsets))};
    choices_.passes = {{.workgroups = groups}};
    if (choices_.streamed) split(groups, schedule);
    if (across()) schedule.method += ", side by side";
    schedule.gpu = std::make_shared<GpuReduceChoices>(std::move(choices_));
    return schedule;
  }

 private:
  bool across() const { return choices_.across >= 0; }
  bool named_length() const { return !kernel_.extents.back().is_constant(); }
  int words() const { return std::max(choices_.sweeps.words, 1); }
  /// Threads that cover a line when each takes one chunk.
  int line_threads() const {
    return std::clamp(kLineBytes / (choices_.lanes * traffic_.element_bytes()), 1, kUsualSlots);
  }

  bool can_shuffle(int threads) const {
    return !across() && target_.pins_subgroup_size && threads >= target_.subgroup_size;
  }

  std::int64_t shared_bytes(int threads) const {
    if (can_shuffle(threads)) {
      return std::ssize(body_.stages) * GpuTeams::kCellBytes * (threads / target_.subgroup_size);
    }
    std::int64_t cell = 0;  // The tree has an array for each type.
    for (const ir::Type type : {ir::Type::f32, ir::Type::i32, ir::Type::i64}) {
      const bool used = std::ranges::any_of(body_.stages, [&](const ir::Stage& stage) {
        return kernel_.expr[stage.hook.value].type == type;
      });
      if (used) cell += type == ir::Type::i64 ? 8 : 4;
    }
    return cell * choices_.rows_in_slot() * threads;
  }

  /// A row that nothing reads twice gains nothing from a workgroup so large that it runs alone.
  int largest_team() const { return choices_.sweeps.reuses ? most_threads_ : usual_threads_; }

  bool hold() {
    if (across()) return hold_across();
    return named_length() ? hold_named_length() : hold_constant_length();
  }

  std::int64_t runs() const { return ir::ceil_div(row_length(request_), choices_.lanes); }
  int most_chunks_along() const { return std::max(kMostWords / words() / choices_.lanes, 1); }
  /// Half a line at a time is still read at full speed, and halves what is done once for each row.
  int smallest_team() const {
    return power_of_two_for(runs(), std::clamp(line_threads() / 2, 1, usual_threads_));
  }

  bool hold_constant_length() {
    const int usual_chunks =
        std::clamp(kHeldBytes / std::max(traffic_.element_bytes(), 2) / choices_.lanes, 1,
                   most_chunks_along());
    int team = std::max(power_of_two_for(ir::ceil_div(runs(), usual_chunks), largest_team()),
                        smallest_team());
    // Only one or two of the largest workgroups fit a unit, and memory idles while they combine.
    if (team > usual_threads_ && team == most_threads_ &&
        ir::ceil_div(runs(), team / 2) <= most_chunks_along() / 2) {
      team /= 2;
    }
    // Few rows leave the device idle, and then the shortest path through one row is the fastest.
    if (slots_ < std::int64_t{target_.compute_units} * kUsualThreads / team) {
      team = std::max(team, power_of_two_for(runs(), usual_threads_));
    }
    if (ir::ceil_div(runs(), team) > most_chunks_along()) return false;
    choices_.team = team;
    choices_.chunks = std::max(static_cast<int>(ir::ceil_div(runs(), team)), 1);
    choices_.threads = std::max(team, usual_threads_);
    return true;
  }

  /// The team's size is left to run time, so three workgroups serve every length with at least half
  /// of their chunks in use. Aligned or not, and with the streamed form, that is under eight
  /// variants.
  bool hold_named_length() {
    const int most = most_chunks_along();
    const std::array<std::pair<int, int>, 3> workgroups{
        {{usual_threads_, std::clamp(kUsualElements / choices_.lanes, 1, most)},
         {std::max(largest_team() / 2, usual_threads_), most},
         // Single elements need so many addresses that the largest workgroup would spill.
         {largest_team(), choices_.lanes > 1 ? most : 0}}};
    for (const auto& [threads, chunks] : workgroups) {
      if (runs() > std::int64_t{threads} * chunks) continue;
      choices_.team =
          std::max(power_of_two_for(ir::ceil_div(runs(), chunks), threads), smallest_team());
      choices_.team_varies = true;
      choices_.chunks = chunks;
      choices_.threads = threads;
      choices_.extras = {1, std::countr_zero(static_cast<unsigned>(choices_.team))};
      return true;
    }
    return false;
  }

  bool hold_across() {
    std::int64_t length = row_length(request_);
    if (named_length()) {
      const auto* next = std::ranges::lower_bound(kLengthsAcross, length);
      if (next == kLengthsAcross.end()) return false;
      length = *next;
    }
    const int most_chunks = std::clamp(kMostWords / words() / choices_.lanes, 1, kUsualElements);
    // Half the largest workgroup, since each lane also holds results of its own.
    const int threads = std::max(largest_team() / 2, usual_threads_);
    const int team =
        power_of_two_for(ir::ceil_div(length, most_chunks), std::max(threads / line_threads(), 1));
    if (ir::ceil_div(length, team) > most_chunks) return false;
    choices_.team = team;
    choices_.chunks = std::max(static_cast<int>(ir::ceil_div(length, team)), 1);
    choices_.threads = std::clamp(team * line_threads(), usual_threads_, threads);
    return true;
  }

  void stream() {
    // The fewer rows are under way at once, the more of each is still cached for its next sweep.
    choices_.threads = across() ? usual_threads_ : largest_team();
    choices_.streamed = true;
    choices_.sweeps = streamed_sweeps(kernel_);
    choices_.chunks = std::max(std::min(kUsualElements, kMostWords / words()) / choices_.lanes, 1);
    int slots = 1;
    if (across()) {
      const bool named_rows = std::any_of(kernel_.extents.begin(), kernel_.extents.end() - 1,
                                          [](const ir::Dim& each) { return !each.is_constant(); });
      constexpr int kFewSlots = 4;
      slots = power_of_two_for(slots_, kUsualSlots);
      if (named_rows) slots = slots <= kFewSlots ? kFewSlots : kUsualSlots;
    }
    choices_.team = std::max(choices_.threads / slots, 1);
  }

  void split(std::int64_t groups, Schedule& schedule) {
    const std::vector<Sweep>& sweeps = choices_.sweeps.list;
    const std::int64_t blocks = ir::ceil_div(row_length(request_), choices_.block());
    // A driver that unrolls nothing loops over the chunks, and over the lanes several times.
    const std::int64_t loops = (std::ssize(sweeps) + std::ssize(body_.stages)) * choices_.chunks *
                               (2 + 4 * choices_.lanes);
    const std::int64_t splits =
        choose_splits(target_, choices_, groups, blocks, kLongestChain / choices_.chunks, loops);
    choices_.extras = {splits};
    if (splits == 1) return;
    schedule.method = "rows split and merged";
    schedule.workspace_bytes = ir::checked_product(
        std::array<std::int64_t, 4>{slots_ * choices_.rows_in_slot(), splits + 1,
                                    std::ssize(body_.stages), GpuTeams::kCellBytes});
    choices_.passes.clear();
    for (std::size_t i = 0; i + 1 < sweeps.size(); ++i) {
      choices_.passes.push_back({.workgroups = ir::checked_mul(groups, splits)});
      choices_.passes.push_back({.workgroups = groups});
    }
    if (!sweeps.back().effects.empty()) {
      choices_.passes.push_back({.workgroups = ir::checked_mul(groups, blocks)});
    }
  }

  const ScheduleRequest& request_;
  const GpuTarget& target_;
  const ir::Kernel& kernel_;
  const ir::ReduceBody& body_;
  Traffic traffic_;
  GpuReduceChoices choices_;
  std::int64_t slots_ = 0;
  int most_threads_ = 1;
  int usual_threads_ = 1;
};

}  // namespace

Schedule schedule_gpu_reduce(const ScheduleRequest& request) { return Chooser(request).schedule(); }

}  // namespace andon::planner
