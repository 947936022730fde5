// The CPU's scheduler for a sort.
#include <algorithm>
#include <cmath>

#include "codegen/cpu/schedule/distance.hpp"
#include "codegen/cpu/schedule/schedulers.hpp"
#include "support/checked.hpp"
#include "support/strings.hpp"

namespace andon::codegen::cpu {
namespace {

/// What sorting takes for each entry, and what comparing a vector of keys with a bound takes.
constexpr double kEntryCycles = 32;
constexpr double kFilterCycles = 6;
/// What sorting takes for each key that has no position, on the same scale.
constexpr double kKeyCycles = 8;
/// A task takes rows until it has about this many keys.
constexpr std::int64_t kSortTaskKeys = 2048;
/// A part of a split row has at least this many keys, so that it costs more than the samples do.
constexpr std::int64_t kPartKeys = 4096;

/// The entries that a selection gathers before it sorts them and keeps the first `count`. With more
/// it would sort less often, but for longer, and its bound would be looser.
std::int64_t selection_capacity(std::int64_t count) {
  return round_up(std::max<std::int64_t>(3 * count, 32), kLineWords);
}

std::string describe_method(SortMethod method) {
  switch (method) {
    case SortMethod::whole: return "whole rows";
    case SortMethod::select: return "selecting the first few";
    case SortMethod::split: return "rows split by samples";
    case SortMethod::keys: return "whole rows, without positions";
  }
  unhandled_enumerator();
}

}  // namespace

SortScheduler::SortScheduler(const SizedKernel& sized)
    : sized_(sized),
      axes_(sized.kernel),
      length_(sized.extent(axes_.source)),
      count_(sized.extent(axes_.target)),
      rows_(std::max<std::int64_t>(sized.positions(axes_.source), 1)) {}

double SortScheduler::cycles_for_row(SortMethod method, std::int64_t capacity) const {
  const auto length = static_cast<double>(length_);
  if (method == SortMethod::keys) return kKeyCycles * length;
  if (method != SortMethod::select) return kEntryCycles * length;
  // Among keys in a random order, each sort comes about three times as far along as the last.
  const auto entries = static_cast<double>(capacity);
  const double sorts = 1 + std::log(std::max(length / entries, 1.0));
  return kFilterCycles * length / sized_.lanes + kEntryCycles * entries * sorts;
}

/// The partitions need a quick way to compress a vector, and a very short row is better counted.
bool SortScheduler::can_sort_keys_alone() const {
  const bool is_very_short =
      sized_.is_constant(axes_.source) && length_ <= 2 * std::int64_t{sized_.lanes};
  return !std::get<ir::SortBody>(sized_.kernel.body).store_by_key.effects.empty() &&
         sized_.lanes >= 8 && !is_very_short;
}

SortCandidate SortScheduler::by_rows(SortMethod method, std::int64_t capacity) const {
  SortCandidate candidate{.method = method, .capacity = capacity};
  if (axes_.source > 0) {
    candidate.rows = even_block(sized_.extent(axes_.source - 1), kSortTaskKeys / (length_ + 1), 1);
  }
  return candidate;
}

SortCandidate SortScheduler::preferred() const {
  const double whole = cycles_for_row(SortMethod::whole, length_);
  const int threads = sized_.threads_for(whole * static_cast<double>(rows_));
  const std::int64_t parts =
      std::max<std::int64_t>(std::min(threads / rows_, length_ / kPartKeys), 1);
  const std::int64_t capacity = selection_capacity(count_);
  const double with_positions = whole / static_cast<double>(parts);
  const double alone = can_sort_keys_alone() ? cycles_for_row(SortMethod::keys, length_) : whole;
  if (2 * capacity <= length_ &&
      cycles_for_row(SortMethod::select, capacity) < std::min(with_positions, alone)) {
    return by_rows(SortMethod::select, capacity);
  }
  if (alone < with_positions) return by_rows(SortMethod::keys, round_up(length_, kLineWords));
  if (parts > 1) return {SortMethod::split, 1, parts, parts * SortChoices::kSamples};
  return by_rows(SortMethod::whole, round_up(length_, kLineWords));
}

std::vector<SortCandidate> SortScheduler::alternatives() const {
  std::vector<SortCandidate> all{by_rows(SortMethod::whole, round_up(length_, kLineWords))};
  if (can_sort_keys_alone())
    all.push_back(by_rows(SortMethod::keys, round_up(length_, kLineWords)));
  for (const std::int64_t capacity : {selection_capacity(count_), 2 * selection_capacity(count_)}) {
    if (capacity < length_) all.push_back(by_rows(SortMethod::select, capacity));
  }
  for (const std::int64_t parts : {2, 2 * std::max(sized_.request.threads, 1)}) {
    const std::int64_t samples = parts * SortChoices::kSamples;
    if (samples <= length_) all.push_back({SortMethod::split, 1, parts, samples});
  }
  return all;
}

double SortScheduler::cost(const SortCandidate& candidate) const {
  return distance(candidate, preferred());
}

Schedule SortScheduler::realize(const SortCandidate& candidate) const {
  const auto [method, rows, parts, capacity] = candidate;
  const ir::Kernel& kernel = sized_.kernel;
  const ir::Type key = kernel.expr[std::get<ir::SortBody>(kernel.body).key.value].type;
  const std::int64_t key_bytes = key == ir::Type::i64 ? 8 : 4;
  const std::int64_t entry_bytes = key_bytes + (sized_.request.wide_offsets ? 8 : 4);

  ScheduleBuilder builder(
      sized_, sized_.threads_for(cycles_for_row(method, capacity) * static_cast<double>(rows_)));
  SortChoices sort{.method = method, .row_axis = axes_.source - 1};
  builder.partition_batch(axes_.source, sort.row_axis);
  if (sort.row_axis >= 0) {
    builder.partition(sort.row_axis, ceil_div(sized_.extent(sort.row_axis), rows), rows, 1);
  }
  sort.capacity = builder.argument(capacity, kLineWords);
  sort.entries_offset =
      builder.allocate(checked_mul(2 * entry_bytes, capacity + SortChoices::kPadding));
  if (method == SortMethod::split) {
    builder.share(parts);
    builder.choices.code.phases = 2;
    // Each part's entries are followed by padding of their own.
    const std::int64_t entries = round_up(length_, kLineWords) + parts * SortChoices::kPadding;
    const std::int64_t row_bytes = checked_mul(key_bytes + 2 * entry_bytes, entries);
    sort.shared_capacity = builder.argument(entries, kLineWords);
    sort.row_bytes = builder.argument(row_bytes, kCacheLine);
    builder.choices.shared_bytes = checked_mul(rows_, row_bytes);
  }
  builder.choices.code.body = sort;
  const TileSize task{rows, ceil_div(length_, parts), 1};
  return builder.finish(describe_method(method), {task, task, {1, sized_.lanes, 1}});
}

}  // namespace andon::codegen::cpu
