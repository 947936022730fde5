// The ways in which people and exporters write attention.
#pragma once

#include <cstdint>

#include "andon/ops.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {

enum class Form : std::uint8_t {
  op,             ///< The `attention` op, which has no soft cap and no choice of scaling.
  softmax,        ///< matmul(softmax(scores), v).
  four_passes,    ///< max, exp_sub, sum and normalize.
  divide_last,    ///< The division comes after the second matmul.
  torch_zeroing,  ///< Rows whose scores are all -Inf give 0.
  onnx_zeroing,   ///< Probabilities that are NaN become 0.
};
enum class Scaling : std::uint8_t { scores, divided, query, key, both, alpha, key_divided };
enum class Casts : std::uint8_t {
  none,
  wide_product,   ///< The first product gives f32, and is cast back once it is scaled.
  wide_operands,  ///< Q and K are cast to f32, and the probabilities back.
};
enum class Causal : std::uint8_t { no, by_where, by_adding };

struct Spelling {
  Form form = Form::softmax;
  Scaling scaling = Scaling::scores;
  Causal causal = Causal::no;
  Size offset{};
  Value mask{};             ///< Added, or a bool that is true where a key is visible.
  double cap = 0;           ///< Scores become cap * tanh(scores / cap).
  bool fold_batch = false;  ///< The leading axes become one around each matmul.
  Casts casts = Casts::none;
  bool keys_first = false;          ///< The first product is k @ transpose(q).
  bool masks_columns = false;       ///< The scores are masked with a column for each query.
  bool softmax_of_columns = false;  ///< And likewise for the softmax.
  bool values_first = false;        ///< The second product is transpose(v) @ transpose(p).
};

inline constexpr int kForms = 6;
inline constexpr int kScalings = 7;

/// Any spelling with no mask and no cap.
Spelling random_spelling(Random& random);

Value spell_attention(Graph& graph, const Value& q, const Value& k, const Value& v,
                      const Spelling& spelling);

/// [batch, length, heads * depth] as [batch, heads, length, depth], and back.
Value split_heads(const Value& x, int heads);
Value merge_heads(const Value& x);
/// [batch, heads, length, depth] with each head repeated, by a broadcast.
Value repeat_heads(const Value& x, int times);

}  // namespace andon::test
