#include "codegen/cpu/emit/reorder/entries.hpp"

#include "codegen/cpu/emit/arithmetic.hpp"

namespace andon::codegen::cpu {
namespace {

/// Counting takes a comparison for each key and each vector of keys. Up to this many vectors, that
/// is less work than the passes of a radix sort.
constexpr std::int64_t kCountedVectors = 16;

/// A pass of the radix sort writes to the ends of two arrays for each value of a digit. With this
/// many bits those cache lines just fit in L1.
constexpr std::int64_t kDigitBits = 8;
constexpr std::int64_t kDigits = 1 << kDigitBits;

}  // namespace

void for_batches(IrBuilder& b, const Reg& begin, const Reg& end,
                 const std::function<void(const Regs& numbers)>& body) {
  constexpr int kBatch = 4;
  const Reg stop = end - (end - begin) % kBatch;
  b.loop(begin, stop, kBatch, [&](const Reg& first) {
    Regs numbers;
    for (int i = 0; i < kBatch; ++i) numbers.push_back(first + i);
    body(numbers);
  });
  b.loop(stop, end, 1, [&](const Reg& number) { body({number}); });
}

EntryList::EntryList(Kind key_kind, Kind position_kind, const Reg& memory, const Reg& capacity,
                     const Reg& first)
    : b_(*memory.builder),
      first_(Entries{key_kind, position_kind, memory, gep(memory, key_kind, capacity)}.from(first)),
      pair_bytes_(capacity * (bytes_of(key_kind) + bytes_of(position_kind))),
      in_second_(b_, b_.as(0, {Kind::i1})),
      size_(b_, b_.as(0, {})) {}

Entries EntryList::pair(const Reg& second) const {
  const Reg shift = select(second, pair_bytes_, 0);
  return {first_.key_kind, first_.position_kind, gep(first_.keys, Kind::i8, shift),
          gep(first_.positions, Kind::i8, shift)};
}

void EntryList::append(const Reg& keys, const Reg& positions, const Reg& mask) const {
  const Reg end = size();
  const Entries free = entries().from(end);
  store_compressed(free.keys, keys, mask);
  store_compressed(free.positions, positions, mask);
  resize(end + count_lanes(mask));
}

void EntryList::sort() const {
  b_.if_then(
      size() <= kCountedVectors * b_.lanes(), [&] { sort_by_counting(); },
      [&] { sort_by_radix(); });
}

/// An entry's place is the number of entries that go before it. That is counted for a vector of
/// entries at a time, with no branch that depends on a key.
void EntryList::sort_by_counting() const {
  const int lanes = b_.lanes();
  const Entries from = entries();
  const Entries to = pair(!in_second_.get());
  const Reg count = size();
  const Reg places = b_.stack_array(kCountedVectors * lanes * bytes_of(Kind::i32));
  b_.loop(0, count, lanes, [&](const Reg& first) {
    const Reg own = from.key(first, lanes);
    const Variable place(b_, b_.as(0, b_.vector(Kind::i32)));
    const auto count_where = [&](const Reg& begin, const Reg& end, const auto& goes_before) {
      for_batches(b_, begin, end, [&](const Regs& others) {
        for (const Reg& other : others) {
          const Reg before = place.get();
          place.set(select(goes_before(from.key(other), other), before + 1, before));
        }
      });
    };
    const Reg end = min(first + lanes, count);
    count_where(0, first, [&](const Reg& key, const Reg&) { return key <= own; });
    count_where(first, end, [&](const Reg& key, const Reg& other) {
      const Reg is_earlier = convert(other - first, Kind::i32) < b_.iota(b_.vector(Kind::i32));
      const Reg wins_tie = equal(key, own) & is_earlier;
      return (key < own) | wins_tie;
    });
    count_where(end, count, [&](const Reg& key, const Reg&) { return key < own; });
    store(gep(places, Kind::i32, first), place.get());
  });
  b_.loop(0, count, 1, [&](const Reg& entry) {
    const Reg place = load(gep(places, Kind::i32, entry), {Kind::i32});
    const Reg key = from.key(entry);
    to.set(place, key, from.position(entry));
  });
  in_second_.set(!in_second_.get());
}

/// A radix sort from the lowest digit. It sorts each key's distance from the least, as an unsigned
/// number, so keys in a narrow range take few passes.
void EntryList::sort_by_radix() const {
  const int lanes = b_.lanes();
  const Reg count = size();
  const Entries unsorted = entries();
  // The last vector is taken first. It overlaps the one before it, so there is no tail.
  const Reg last = unsorted.key(count - lanes, lanes);
  const Variable lows(b_, last);
  const Variable highs(b_, last);
  b_.loop(0, count - lanes, lanes, [&](const Reg& first) {
    const Reg keys = unsorted.key(first, lanes);
    lows.set(min(lows.get(), keys));
    highs.set(max(highs.get(), keys));
  });
  const Reg least = reduce_lanes(ir::Reduction::min, lows.get());
  const Reg span = reduce_lanes(ir::Reduction::max, highs.get()) - least;

  const Type counter{first_.position_kind};
  const Reg counters = b_.stack_array(kDigits * bytes_of(counter.kind));
  const auto run_pass = [&](const Reg& shift) {
    const Entries from = entries();
    const Entries to = pair(!in_second_.get());
    const auto counter_of = [&](const Reg& key) {
      return gep(counters, counter.kind, ((key - least) >> shift) & (kDigits - 1));
    };
    const auto take_next = [&](const Reg& key) {
      const Reg address = counter_of(key);
      const Reg next = load(address, counter);
      store(address, next + 1);
      return next;
    };
    b_.loop(0, kDigits, lanes, [&](const Reg& digit) {
      store(gep(counters, counter.kind, digit), b_.as(0, b_.vector(counter.kind)));
    });
    const auto keys_of = [&](const Regs& batch) {
      Regs keys;
      for (const Reg& entry : batch) keys.push_back(from.key(entry));
      return keys;
    };
    for_batches(b_, 0, count, [&](const Regs& batch) {
      for (const Reg& key : keys_of(batch)) take_next(key);
    });
    // When every key has the same digit, the pass would move nothing.
    const Reg like_first = convert(load(counter_of(from.key(0)), counter), Kind::i64);
    b_.if_then(like_first < count, [&] {
      const Variable total(b_, b_.as(0, counter));
      b_.loop(0, kDigits, 1, [&](const Reg& digit) {
        const Reg address = gep(counters, counter.kind, digit);
        const Reg start = total.get();
        total.set(start + load(address, counter));
        store(address, start);
      });
      for_batches(b_, 0, count, [&](const Regs& batch) {
        const Regs keys = keys_of(batch);
        Regs positions;
        for (const Reg& entry : batch) positions.push_back(from.position(entry));
        Regs places;
        for (const Reg& key : keys) places.push_back(take_next(key));
        for (std::size_t i = 0; i < batch.size(); ++i) to.set(places[i], keys[i], positions[i]);
      });
      in_second_.set(!in_second_.get());
    });
  };
  b_.loop(0, std::int64_t{8} * bytes_of(first_.key_kind), kDigitBits, [&](const Reg& bit) {
    const Reg shift = convert(bit, first_.key_kind);
    b_.if_then(!equal(span >> shift, 0), [&] { run_pass(shift); });
  });
}

}  // namespace andon::codegen::cpu
