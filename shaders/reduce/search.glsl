// An argmax in one pass: stage $S follows the first position of the max that stage $M is finding.
bool beats$S($T a, $T b) { return $BEATS; }

// A thread meets its positions in ascending order, so it keeps the first of equal elements.
void accumulate_online$S($T x[LANES], Index start) {
  [[unroll]] for (int e = 0; e < LANES; ++e) {
    int row = e % SET_ROWS;
    bool wins = beats$S(x[e], result$M[row]);
    result$M[row] = wins ? x[e] : result$M[row];
    result$S[row] = wins ? int64_t(start + e / SET_ROWS) : result$S[row];
  }
}

void all_reduce_online$S() {
  $T own[SET_ROWS] = result$M;
  all_reduce$M();
  [[unroll]] for (int row = 0; row < SET_ROWS; ++row) {
    if (beats$S(result$M[row], own[row])) result$S[row] = $NOWHERE;
  }
  all_reduce$S();
  // Where nothing has beaten the lowest value, every element has that value.
  [[unroll]] for (int row = 0; row < SET_ROWS; ++row) {
    if (LENGTH > 0 && result$S[row] == $NOWHERE) result$S[row] = 0l;
  }
}
#if STREAMED

void merge_partial_online$S(Index part) {
  [[unroll]] for (int row = 0; row < SET_ROWS; ++row) {
    $T top = load_partial$M(part, row);
    int64_t position = load_partial$S(part, row);
    if (beats$S(top, result$M[row])) {
      result$M[row] = top;
      result$S[row] = position;
    } else if (!beats$S(result$M[row], top)) {
      result$S[row] = combine$S(result$S[row], position);
    }
  }
}
#endif
