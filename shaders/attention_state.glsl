// The online softmax. A row's state is `top`, which no score so far exceeds, and `total`, the sum
// of its weights. `top` starts at the lowest finite float, so that a score of -Inf weighs 0 and one
// of the lowest float still counts. A score of NaN or +Inf makes `total` NaN.
float log_weight_of(float score, float top) {
  precise float below = score - top;  // Scaling first would overflow near the lowest float.
  return below * (LOG2_E * SCORE_SCALE);
}

float weight_of(float score, float top) { return exp2(log_weight_of(score, top)); }

// A finished row's element, given the row's total.
float settle(float value, float total) {
#if ZERO_IF_NAN
  return total == 0.0 || is_nan(total) ? 0.0 : value;
#elif ZERO_IF_MASKED
  return magnitude_bits(total) == 0u ? 0.0 : value;
#else
  return magnitude_bits(total) != 0u ? value : KEYS == 0 ? 0.0 : NAN;
#endif
}
#if MAY_SPLIT

uint64_t state_address(Index slice, Index query) {
  return workspace + int64_t(states_at) * 16 + (int64_t(slice) * QUERIES + query) * 8;
}
#endif
