// Moves two-dimensional blocks between a kernel's hooks and a thread's scratch memory: packing,
// storing, transposing and prefetching.
#pragma once

#include <span>

#include "codegen/cpu/emit/expr_emitter.hpp"

namespace andon::codegen::cpu {

/// Loads or stores a run's vectors at `address` in scratch memory. That is padded, so even a tail
/// is a whole vector.
Unrolled load_run(const Reg& address, const VectorRun& run, Kind kind = Kind::f32);
void store_run(const Reg& address, const Unrolled& values);

/// Prefetches the cache lines that a run of `access`'s elements takes up from `address` on.
void prefetch_run(FunctionBuilder& fn, ir::ExprId access, const Reg& address, const VectorRun& run);
/// Prefetches `rows` by `columns` of each matrix that a hook accesses contiguously along `columns`.
/// The two ranges may lie outside the kernel's extents, but `origin`'s other coordinates may not.
void prefetch_block(FunctionBuilder& fn, const ir::Hook& hook, const Regs& origin,
                    const Range& rows, const Range& columns);

/// Computes a hook's values over `rows` by `columns` into `to`, padding each row to a whole vector.
/// If the hook is better vectorised along the rows' axis, it is computed that way and transposed.
void pack_block(FunctionBuilder& fn, const ir::Hook& hook, const Regs& origin, const Range& rows,
                const Range& columns, const Matrix& to);

/// The same for a hook that is an ir::RunLoad along `columns`. It finds each run's address once. It
/// may write up to a vector past the end of the last row.
void pack_runs(FunctionBuilder& fn, const ir::Hook& hook, const Regs& origin, const Range& rows,
               const Range& columns, const Matrix& to);

/// Writes the transpose of a vector's lanes of rows, by `columns` rounded up to a multiple of four.
void transpose_words(IrBuilder& b, const Matrix& from, const Reg& columns, const Matrix& to);

/// Runs a store hook over `rows` by `columns`, taking its result `slot` from `from`. With a
/// `temporary`, the block is first transposed into that, and the hook is vectorised along the rows'
/// axis.
void store_block(FunctionBuilder& fn, const ir::Hook& hook, int slot, const Regs& origin,
                 const Range& rows, const Range& columns, const Matrix& from,
                 const std::optional<Matrix>& temporary = {});

/// Transposes a block of each staged load into its staging tile.
void pack_staged(FunctionBuilder& fn, std::span<const StagedLoad> staged, const Regs& origin,
                 const Range& rows, const Range& columns);
/// Runs `body` on a task of a reduce or a scan. With staged loads it first fills their tiles, and
/// then gives `body` a task for each row, with that row's number in the tiles.
void for_staged_rows(FunctionBuilder& fn, const Task& task,
                     const std::function<void(const Task&, const Reg& staged_row)>& body);

/// Makes `emitter` take each staged load from its tile, at `row` and `column`.
void bind_staged(FunctionBuilder& fn, std::span<const StagedLoad> staged, ExprEmitter& emitter,
                 const Reg& row, const Reg& column, const VectorRun& run);

}  // namespace andon::codegen::cpu
