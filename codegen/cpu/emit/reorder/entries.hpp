// A stable sort of keys with their positions, in scratch memory.
#pragma once

#include "codegen/cpu/emit/ir_builder.hpp"

namespace andon::codegen::cpu {

/// Emits a loop over the numbers from `begin` up to `end`, a few at a time and then one at a time.
/// Where a loop stores to computed addresses, its body can then do all of its loads first. A
/// processor that doesn't speculate past such a store would otherwise wait at each.
void for_batches(IrBuilder& b, const Reg& begin, const Reg& end,
                 const std::function<void(const Regs& numbers)>& body);

/// An array of signed keys, and one of their positions. Whole vectors may be read and written past
/// the entries that are in use.
struct Entries {
  Kind key_kind;
  Kind position_kind;
  Reg keys;
  Reg positions;

  /// The entries from number `first` on.
  Entries from(const Reg& first) const {
    return {key_kind, position_kind, gep(keys, key_kind, first),
            gep(positions, position_kind, first)};
  }
  Reg key(const Reg& entry, int lanes = 1) const {
    return load(gep(keys, key_kind, entry), {key_kind, lanes});
  }
  Reg position(const Reg& entry, int lanes = 1) const {
    return load(gep(positions, position_kind, entry), {position_kind, lanes});
  }
  /// Writes one entry, or a vector of them.
  void set(const Reg& entry, const Reg& key, const Reg& position) const {
    store(gep(keys, key_kind, entry), key);
    store(gep(positions, position_kind, entry), position);
  }
};

/// A list of entries, and the spare arrays that sorting needs. The two change places as it sorts.
class EntryList {
 public:
  /// The four arrays lie end to end from `memory`, with `capacity` entries each. The list starts at
  /// entry `first` of them.
  EntryList(Kind key_kind, Kind position_kind, const Reg& memory, const Reg& capacity,
            const Reg& first = 0);

  /// Where the entries are now.
  Entries entries() const { return pair(in_second_.get()); }
  Entries spare_entries() const { return pair(!in_second_.get()); }
  Reg size() const { return size_.get(); }
  void resize(const Reg& size) const { size_.set(size); }
  /// Appends a vector's entries where `mask` is true.
  void append(const Reg& keys, const Reg& positions, const Reg& mask) const;
  /// Sorts the entries by their keys. Equal keys stay in the order that they had.
  void sort() const;

 private:
  Entries pair(const Reg& second) const;
  void sort_by_counting() const;
  void sort_by_radix() const;

  IrBuilder& b_;
  Entries first_;
  Reg pair_bytes_;
  Variable in_second_;
  Variable size_;
};

}  // namespace andon::codegen::cpu
