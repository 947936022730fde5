// Stage $S sums exp(x - max) while stage $M is still finding the max, and is scaled as that grows.
// While the max is -Inf the lowest float stands in for it, which makes every term 0.
float shifted_exp$S(float x, int row) {
  // Fused with a product that makes x, this would not be 0 at the max.
  precise float below = x - max(result$M[row], LOWEST);
  return exp(below);
}

void rescale$S(float old_max[SLOT_ROWS]) {
  [[unroll]] for (int row = 0; row < SLOT_ROWS; ++row) {
    result$S[row] *= old_max[row] == result$M[row] ? 1.0 : shifted_exp$S(old_max[row], row);
  }
}

void add_online$S(float x[LANES]) {
  float old_max[SLOT_ROWS] = result$M;
  add$M(x);
  rescale$S(old_max);
  [[unroll]] for (int e = 0; e < LANES; ++e) x[e] = shifted_exp$S(x[e], e % SLOT_ROWS);
  add$S(x);
}

void combine_online$S() {
  float old_max[SLOT_ROWS] = result$M;
  combine$M();
  rescale$S(old_max);
  combine$S();
}

void absorb_online$S(Index part) {
  float old_max[SLOT_ROWS] = result$M;
  absorb$M(part);
  rescale$S(old_max);
  [[unroll]] for (int row = 0; row < SLOT_ROWS; ++row) {
    result$S[row] += saved$S(part, row) * shifted_exp$S(saved$M(part, row), row);
  }
}

// Written out, a row whose max is not finite has a term of exp(NaN).
void conclude_online$S() {
  [[unroll]] for (int row = 0; row < SLOT_ROWS; ++row) {
    if (LENGTH > 0 && (is_nan(result$M[row]) || is_inf(result$M[row]))) result$S[row] = NAN;
  }
}
