// Ranges are partitioned around a pivot until they fit the registers, where a bitonic network sorts
// them. They are finished from left to right, so a whole vector may be stored past a range's end.
#include "codegen/cpu/emit/reorder/quicksort.hpp"

#include "codegen/cpu/emit/arithmetic.hpp"

namespace andon::codegen::cpu {
namespace {

/// The vectors of the largest network.
constexpr int kNetworkVectors = 16;
/// After this many partitions, or one that moves nothing, a range's pivot is halfway between its
/// least and its greatest key. No input then takes more than 32 further levels.
constexpr std::int64_t kMostSampledLevels = 48;
constexpr std::int64_t kMostLevels = kMostSampledLevels + 34;

/// One layer of a network, in which each key meets the one whose number differs by the bits of
/// `flipped`, and the lesser goes first. Lane l of vector v has the number l * vectors.size() + v,
/// so most layers need no shuffle.
Regs exchange_keys(const Regs& vectors, unsigned flipped) {
  const auto count = static_cast<unsigned>(vectors.size());
  const auto lanes = static_cast<unsigned>(vectors[0].type.lanes);
  const unsigned leading = std::bit_floor(flipped);
  Regs result;
  for (unsigned v = 0; v < count; ++v) {
    const Reg& own = vectors[v];
    const Reg& other = vectors[v ^ (flipped % count)];
    if (flipped < count) {
      result.push_back((v & leading) == 0 ? min(own, other) : max(own, other));
      continue;
    }
    std::vector<int> partners;
    std::vector<int> choices;
    for (unsigned lane = 0; lane < lanes; ++lane) {
      partners.push_back(static_cast<int>(lane ^ (flipped / count)));
      choices.push_back(static_cast<int>((lane * count & leading) == 0 ? lane : lanes + lane));
    }
    const Reg met = shuffle_lanes(other, other, partners);
    const Reg lesser = min(own, met);
    result.push_back(shuffle_lanes(lesser, max(own, met), choices));
  }
  return result;
}

/// Interleaves the first half of the vectors with the second, lane by lane.
Regs zip_halves(const Regs& vectors) {
  const int lanes = vectors[0].type.lanes;
  const std::size_t half = vectors.size() / 2;
  Regs result;
  for (std::size_t v = 0; v < vectors.size(); ++v) {
    std::vector<int> indices(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      indices[lane] = lane % 2 * lanes + (v % 2 == 0 ? 0 : lanes / 2) + lane / 2;
    }
    result.push_back(shuffle_lanes(vectors[v / 2], vectors[half + v / 2], indices));
  }
  return result;
}

Reg median_of(const Reg& a, const Reg& b, const Reg& c) {
  const Reg lesser = min(a, b);
  return max(lesser, min(max(a, b), c));
}

class Quicksort {
 public:
  Quicksort(IrBuilder& b, const Reg& keys, const Reg& spare, const Reg& sorted)
      : b_(b), keys_(keys), spare_(spare), sorted_(sorted), lanes_(b.lanes()) {}

  void run(const Reg& count) {
    // A stack of the ranges that are still to sort. Each begins where the one above it ends.
    const Reg ends = b_.stack_array(kMostLevels * 8);
    const Reg levels = b_.stack_array(kMostLevels * 8);
    const Variable top(b_, b_.as(0, {}));
    const auto set_top = [&](const Reg& end, const Reg& level) {
      store(gep(ends, Kind::i64, top.get()), b_.as(end, {}));
      store(gep(levels, Kind::i64, top.get()), b_.as(level, {}));
    };
    set_top(count, 0);
    b_.loop_by(0, count, [&](const Reg& begin) {
      const Reg end = load(gep(ends, Kind::i64, top.get()), {});
      const Reg level = load(gep(levels, Kind::i64, top.get()), {});
      const Variable finished(b_, b_.as(0, {}));
      const auto pop = [&] {
        finished.set(end - begin);
        top.set(top.get() - 1);
      };
      const auto divide = [&](const Reg& pivot) {
        const Reg middle = partition(begin, end, pivot);
        set_top(end, select(middle < end, level + 1, kMostSampledLevels));
        b_.if_then(middle < end, [&] {
          top.set(top.get() + 1);
          set_top(middle, level + 1);
        });
      };
      const auto bisect = [&] {
        const Regs bounds = least_and_greatest(begin, end);
        const Reg common = bounds[0] & bounds[1];
        const Reg halfway = common + ((bounds[0] ^ bounds[1]) >> 1);
        b_.if_then(
            bounds[0] < bounds[1], [&] { divide(halfway); },
            [&] {
              copy(at(sorted_, begin), at(keys_, begin), end - begin);
              pop();
            });
      };
      b_.if_then(
          end - begin > kNetworkVectors * lanes_,
          [&] {
            b_.if_then(level < kMostSampledLevels, [&] { divide(sample(begin, end)); }, bisect);
          },
          [&] {
            sort_by_network(begin, end - begin, kNetworkVectors);
            pop();
          });
      return finished.get();
    });
  }

 private:
  static Reg at(const Reg& array, const Reg& index) { return gep(array, Kind::i32, index); }
  Reg vector_at(const Reg& array, const Reg& index) const {
    return load(at(array, index), b_.vector(Kind::i32));
  }
  Reg first_lanes(const Reg& count) const {
    return b_.iota(b_.vector(Kind::i32)) < convert(count, Kind::i32);
  }

  void copy(const Reg& to, const Reg& from, const Reg& count) const {
    b_.loop(0, count, lanes_, [&](const Reg& i) { store(at(to, i), vector_at(from, i)); });
  }

  /// The median of three medians of three evenly spaced keys.
  Reg sample(const Reg& begin, const Reg& end) const {
    const Reg spacing = (end - begin) / 9;
    Regs keys;
    for (int i = 0; i < 9; ++i) keys.push_back(load(at(keys_, begin + spacing * i), {Kind::i32}));
    for (int i = 0; i < 3; ++i) keys.push_back(median_of(keys[i], keys[i + 3], keys[i + 6]));
    return median_of(keys[9], keys[10], keys[11]);
  }

  Regs least_and_greatest(const Reg& begin, const Reg& end) const {
    const Reg last = vector_at(keys_, end - lanes_);
    const Variable least(b_, last);
    const Variable greatest(b_, last);
    b_.loop(begin, end - lanes_, lanes_, [&](const Reg& i) {
      const Reg keys = vector_at(keys_, i);
      least.set(min(least.get(), keys));
      greatest.set(max(greatest.get(), keys));
    });
    return {reduce_lanes(ir::Reduction::min, least.get()),
            reduce_lanes(ir::Reduction::max, greatest.get())};
  }

  /// Moves the keys up to `pivot` to the front of the range, and gives where the others begin.
  /// Those wait in `spare_`, so that both kinds are written forwards.
  Reg partition(const Reg& begin, const Reg& end, const Reg& pivot) const {
    const Reg beyond = vector_at(keys_, end);
    const Variable low_end(b_, begin);
    const Variable highs(b_, b_.as(0, {}));
    const auto distribute = [&](const Reg& first, const std::optional<Reg>& count) {
      const Reg keys = vector_at(keys_, first);
      const Reg is_high = keys > pivot;
      const Reg is_low = count ? first_lanes(*count) & (keys <= pivot) : !is_high;
      const Reg lows = count_lanes(is_low);
      store_compressed(at(keys_, low_end.get()), keys, is_low);
      store_compressed(at(spare_, highs.get()), keys, is_high);
      low_end.set(low_end.get() + lows);
      const Reg others = count.value_or(lanes_) - lows;
      highs.set(highs.get() + others);
    };
    const Reg stop = end - (end - begin) % lanes_;
    b_.loop(begin, stop, lanes_, [&](const Reg& first) { distribute(first, std::nullopt); });
    distribute(stop, end - stop);
    const Reg middle = low_end.get();
    copy(at(keys_, middle), spare_, end - middle);
    store(at(keys_, end), beyond);
    return middle;
  }

  /// Sorts `count` keys into `sorted_`, with the smallest network that holds them. That has four
  /// vectors or more, and at most `vector_count`.
  void sort_by_network(const Reg& begin, const Reg& count, int vector_count) const {
    const auto with_this_network = [&] {
      const Reg highest = identity(b_, ir::Reduction::min, b_.vector(Kind::i32));
      Regs vectors;
      for (std::int64_t first = 0; first < vector_count * lanes_; first += lanes_) {
        const Reg keys = vector_at(keys_, begin + first);
        const bool is_full = vector_count > 4 && 2 * first < vector_count * lanes_;
        vectors.push_back(is_full ? keys : select(first_lanes(count - first), keys, highest));
      }
      for (unsigned run = 2; run <= vector_count * lanes_; run *= 2) {
        vectors = exchange_keys(vectors, run - 1);
        for (unsigned gap = run / 4; gap > 0; gap /= 2) vectors = exchange_keys(vectors, gap);
      }
      for (int zipped = 1; zipped < vector_count; zipped *= 2) vectors = zip_halves(vectors);
      for (int v = 0; v < vector_count; ++v) store(at(sorted_, begin + v * lanes_), vectors[v]);
    };
    b_.if_then(vector_count == 4 ? 1 : count > vector_count / 2 * lanes_, with_this_network,
               [&] { sort_by_network(begin, count, vector_count / 2); });
  }

  IrBuilder& b_;
  Reg keys_;
  Reg spare_;
  Reg sorted_;
  std::int64_t lanes_;
};

}  // namespace

void quicksort(IrBuilder& b, const Reg& keys, const Reg& spare, const Reg& sorted,
               const Reg& count) {
  Quicksort(b, keys, spare, sorted).run(count);
}

}  // namespace andon::codegen::cpu
