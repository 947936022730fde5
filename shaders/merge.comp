// Combines the splits' partial results, always in the same order, and stores them.
void run() {
  Index runs = ceil_div(RESULT_LENGTH, RESULT_RUN);
  Index number = workgroup * THREADS + int(gl_LocalInvocationIndex);
  Index line = quotient(number, runs), batch = quotient(line, RESULT_LINES);
  if (batch >= BATCHES) return;
  Position at = origin();
  place_batch(at, batch);
  at[RESULT_LINE_AXIS] = line - batch * RESULT_LINES;
  at[RESULT_RUN_AXIS] = (number - line * runs) * RESULT_RUN;

  float sum[RESULT_RUN];
  [[unroll]] for (int e = 0; e < RESULT_RUN; ++e) sum[e] = 0.0;
#if SOFTMAX
  float top = LOWEST, total = 0.0;
#endif
  // Splits are read a few at a time, so that their loads overlap.
  for (Index first = 0; first < splits; first += AT_ONCE) {
    float parts[AT_ONCE][RESULT_RUN], weights[AT_ONCE];
#if SOFTMAX
    float tops[AT_ONCE], old_top = top;
#endif
    [[unroll]] for (int i = 0; i < AT_ONCE; ++i) {
      Index slice = min(first + i, splits - 1) * BATCHES + batch;
      read_partial(partial_address(slice, at), parts[i]);
      weights[i] = 1.0;
#if SOFTMAX
      vec2 state = uintBitsToFloat(ReadWords2(state_address(slice, at[QUERY_AXIS])).value);
      tops[i] = state.x;
      weights[i] = state.y;
      top = max(top, state.x);
#endif
    }
#if SOFTMAX
    float shrink = weight_of(old_top, top);
    total *= shrink;
    [[unroll]] for (int e = 0; e < RESULT_RUN; ++e) sum[e] *= shrink;
#endif
    [[unroll]] for (int i = 0; i < AT_ONCE; ++i) {
      if (first + i >= splits) continue;
#if SOFTMAX
      weights[i] *= weight_of(tops[i], top);
      total += weights[i];
#endif
      [[unroll]] for (int e = 0; e < RESULT_RUN; ++e) sum[e] += parts[i][e] * weights[i];
    }
  }
#if SOFTMAX
  [[unroll]] for (int e = 0; e < RESULT_RUN; ++e) sum[e] = settle(sum[e] / total, total);
#endif
  store(at, sum);
}
