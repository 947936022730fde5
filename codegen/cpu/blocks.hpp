// Moving two-dimensional blocks between a kernel's hooks and a thread's own memory.
#pragma once

#include <span>

#include "codegen/cpu/site.hpp"

namespace andon::codegen::cpu {

/// A run's vectors at `address`. They are whole, since a thread's buffers are padded.
Bundle load_run(const Reg& address, const Run& run, Kind kind = Kind::f32);
void store_run(const Reg& address, const Bundle& values);

/// Asks for the cache lines of a run of `access`'s elements.
void prefetch_run(Routine& routine, ir::ExprId access, const Reg& address, const Run& run);
/// The same for a block of each matrix that a hook reads or writes along `columns`. Only `origin`'s
/// other axes need lie inside the kernel.
void prefetch_block(Routine& routine, const ir::Hook& hook, const Regs& origin, const Range& rows,
                    const Range& columns);

/// Writes a hook's values over `rows` by `columns` to `to`, each row up to a whole vector. The hook
/// is read along whichever axis suits it.
void fill(Routine& routine, const ir::Hook& hook, const Regs& origin, const Range& rows,
          const Range& columns, const Matrix& to);

/// Runs a hook over `rows` by `columns`, with its result `slot` taken from `from`. With a `spare`,
/// the block is transposed into that, and the hook runs along the rows' axis.
void drain(Routine& routine, const ir::Hook& hook, int slot, const Regs& origin, const Range& rows,
           const Range& columns, const Matrix& from, const std::optional<Matrix>& spare = {});

/// Fills the tiles of staged loads, and gives one run of them to a site.
void fill_staged(Routine& routine, std::span<const planner::StagedLoad> staged, const Regs& origin,
                 const Range& rows, const Range& columns);
void supply_staged(Routine& routine, std::span<const planner::StagedLoad> staged, Site& site,
                   const Reg& row, const Reg& column, const Run& run);

}  // namespace andon::codegen::cpu
