// An online softmax: stage $S sums exp(x - max) while stage $M is still finding the max, and the
// sum is rescaled whenever the max grows. While the max is -Inf, the lowest float stands in for it,
// which makes every term 0.
float shifted_exp$S(float x, int row) {
  // Without `precise`, this could be fused with a product that makes x, and not be 0 at the max.
  precise float below = x - max(result$M[row], LOWEST);
  return exp(below);
}

void rescale$S(float old_max[SET_ROWS]) {
  [[unroll]] for (int row = 0; row < SET_ROWS; ++row) {
    result$S[row] *= old_max[row] == result$M[row] ? 1.0 : shifted_exp$S(old_max[row], row);
  }
}

void accumulate_online$S(float x[LANES]) {
  float old_max[SET_ROWS] = result$M;
  accumulate$M(x);
  rescale$S(old_max);
  [[unroll]] for (int e = 0; e < LANES; ++e) x[e] = shifted_exp$S(x[e], e % SET_ROWS);
  accumulate$S(x);
}

void all_reduce_online$S() {
  float old_max[SET_ROWS] = result$M;
  all_reduce$M();
  rescale$S(old_max);
  all_reduce$S();
}

void merge_partial_online$S(Index part) {
  float old_max[SET_ROWS] = result$M;
  merge_partial$M(part);
  rescale$S(old_max);
  [[unroll]] for (int row = 0; row < SET_ROWS; ++row) {
    result$S[row] += load_partial$S(part, row) * shifted_exp$S(load_partial$M(part, row), row);
  }
}

// Two separate passes would give a term of exp(NaN) in a row whose max is not finite. Match that.
void finalize_online$S() {
  [[unroll]] for (int row = 0; row < SET_ROWS; ++row) {
    if (LENGTH > 0 && (is_nan(result$M[row]) || is_inf(result$M[row]))) result$S[row] = NAN;
  }
}
