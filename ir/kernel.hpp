// A kernel: one skeleton, with the Expr that fills its hooks. It says what to compute, names no
// node of a graph, and serves every step of a plan that needs the same code.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "ir/expr.hpp"

namespace andon::ir {

enum class Reduction : std::uint8_t;

using Parameters = std::span<const std::int64_t>;

/// An extent, a stride or an offset: a constant to bake in, or one of the kernel's parameters.
struct Dim {
  std::int64_t value = 0;  ///< For a parameter, a number that always divides it.
  int parameter = -1;

  bool is_constant() const { return parameter < 0; }
  bool is(std::int64_t constant) const { return is_constant() && value == constant; }
  bool is_multiple_of(std::int64_t factor) const { return value % factor == 0; }
  std::int64_t in(Parameters parameters) const {
    return is_constant() ? value : parameters[static_cast<std::size_t>(parameter)];
  }
  bool operator==(const Dim&) const = default;
};

struct KernelBuffer {
  DType dtype = f32;
  bool written = false;   ///< A kernel never reads a buffer that it writes, and none overlap it.
  bool constant = false;  ///< A weight or a constant: the same on every call, so it may be packed.
  bool aligned = true;    ///< Its address is a multiple of 16, not just of its element's size.
  std::string label{};    ///< As Instr::label.
};

/// The element `offset + sum(strides[a] * coordinate a)` of a buffer, counted from its address.
/// Strides may be zero or negative, and so may the result.
struct Access {
  int buffer = 0;
  Dim offset{};
  std::vector<Dim> strides{};  ///< One for each axis of the kernel.
  bool operator==(const Access&) const = default;
};

/// Axes: one or more, with the first store's fastest axis last.
struct MapBody {
  Hook body;
};

struct Stage {
  Reduction reduction{};  ///< Of `hook.value`, which is f32, i32 or i64, over the row.
  Hook hook;
  /// Stages of one pass need no result of each other. Passes count from 0, in order.
  int pass = 0;
  /// When this sums `exp(x - m)`, and m is the max of that same x: m's stage. Then the two may run
  /// as one online pass, and the argument of that exp is never positive.
  int max_stage = -1;
};

/// Axes: one or more that number the rows, then the reduced one, whose extent may be 0.
/// `result(i)` is stage i's.
struct ReduceBody {
  std::vector<Stage> stages;
  Hook per_row;      ///< Once for each row, after the stages.
  Hook per_element;  ///< For each element, after the stages. Either may have no effects.
};

/// Axes: as for ReduceBody.
struct ScanBody {
  static constexpr int kResult = 0;  ///< In `store`: the sum of `term` up to and with this element.
  Hook term;
  Hook store;
};

/// Axes: any number of batch axes, then m, n and k. The extent of k may be 0. When one of m and n
/// is a small constant, it is m.
struct MatmulBody {
  static constexpr int kResult = 0;  ///< In `store`: the f32 sum over k of a * b.
  /// f16 or bf16 when a and b may be rounded to it. Sums are f32 whatever it is.
  DType operand = f32;
  Hook a;      ///< Over the batch, m and k.
  Hook b;      ///< Over the batch, k and n.
  Hook store;  ///< Over the batch, m and n.
};

/// What a query's row gives when its softmax is NaN.
enum class BadRows : std::uint8_t {
  nan,             ///< NaN.
  zero_if_masked,  ///< 0 when every score is -Inf; NaN when one is NaN or +Inf.
  zero,            ///< 0 in both cases.
};

/// Axes: any number of batch axes, then query, key, depth and value depth. Both depths are
/// constants from 1 to 256. With a key extent of 0 the result is 0.
struct AttentionBody {
  static constexpr int kProduct = 0;  ///< In `score`: the f32 sum over depth of q * k.
  static constexpr int kResult = 1;   ///< In `store`: the sum over keys of softmax(score) * v.
  DType operand = f32;                ///< As a matmul's, for q, k, v and the probabilities.
  Hook q;                             ///< Over the batch, query and depth.
  Hook k;                             ///< Over the batch, key and depth.
  Hook v;                             ///< Over the batch, key and value depth.
  Hook score;  ///< Over the batch, query and key. It may give -Inf, or the lowest f32.
  Hook store;  ///< Over the batch, query and value depth.
  BadRows bad_rows = BadRows::nan;
  /// When set, the skeleton gives -Inf to each key past query + offset, whatever `score` says, and
  /// may skip it. The offset may be negative.
  std::optional<Dim> causal_offset;
};

struct Kernel {
  /// A kernel is not run when it would store nothing: see each body for the extents that may be 0.
  std::vector<Dim> extents;
  int parameters = 0;
  int guards = 0;  ///< Its status words.
  std::vector<KernelBuffer> buffers;
  std::vector<Access> accesses;
  Expr expr;
  std::variant<MapBody, ReduceBody, ScanBody, MatmulBody, AttentionBody> body;
  /// The user's ops that it fuses, for the head of generated code. Raw, as a label is.
  std::vector<std::string> ops;
  /// All that decides its code, as text: kernels with equal keys are interchangeable.
  std::string key;

  int rank() const { return static_cast<int>(extents.size()); }
  const Access& access(ExprId load_or_store) const {
    return accesses[static_cast<std::size_t>(expr[load_or_store].slot)];
  }
  const KernelBuffer& buffer(ExprId load_or_store) const {
    return buffers[static_cast<std::size_t>(access(load_or_store).buffer)];
  }
};

struct MatmulAxes {
  explicit MatmulAxes(const Kernel& kernel) : m(kernel.rank() - 3), n(m + 1), k(m + 2) {}
  int m, n, k;  // The batch axes are those below m.
};

struct AttentionAxes {
  explicit AttentionAxes(const Kernel& kernel)
      : query(kernel.rank() - 4), key(query + 1), depth(query + 2), value_depth(query + 3) {}
  int query, key, depth, value_depth;  // The batch axes are those below query.
};

/// "map", "reduce", "scan", "matmul" or "attention".
std::string_view skeleton_name(const Kernel& kernel);
/// Every hook of the body.
std::vector<const Hook*> hooks(const Kernel& kernel);
std::vector<Hook*> hooks(Kernel& kernel);
/// The values and effects of all of them.
std::vector<ExprId> roots(const Kernel& kernel);
/// The load that is all of a hook: with no arithmetic, effect, offset or predicate. Else kNoExpr.
ExprId plain_load(const Kernel& kernel, const Hook& hook);
/// Whether a hook gives the same values on every call with the same parameters: it has no effects,
/// and reads only constant buffers.
bool is_constant(const Kernel& kernel, const Hook& hook);

/// Readable text, with or without the labels.
std::string print(const Kernel& kernel, bool labels = true);
/// Checks types, and that each hook varies only along its own axes. A fault is an internal error.
void verify(const Kernel& kernel);

}  // namespace andon::ir
