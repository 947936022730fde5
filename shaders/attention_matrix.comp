// Attention on cooperative matrices. Each subgroup keeps its queries, scores and sums in fragments.
//
// Which invocation holds which element of a fragment is the driver's choice, so a row's maximum is
// costly. It is seldom needed: `top` is set a margin above the maximum, and moves only when a score
// passes it. All other work is element by element.
const int MIDI_QUERIES = ROWS * FRAGMENT_M, KEY_FRAGMENTS = TILE_KEYS / FRAGMENT_N;
const int DEPTH_FRAGMENTS = (int(DEPTH) + FRAGMENT_K - 1) / FRAGMENT_K;
const float MARGIN = 3.0 / (LOG2_E * SCORE_SCALE);  // A factor of eight in the weights.

Left queries[ROWS][DEPTH_FRAGMENTS];
Sum scores[ROWS][KEY_FRAGMENTS];
Sum top[ROWS], total[ROWS];  // Each is the same all along a row.

int first_row() { return int(gl_SubgroupID) * MIDI_QUERIES; }

// The queries pass through the memory that K and V will use, Q_STEP of them at a time.
void load_queries(Position at) {
  UNROLL for (int first = 0; first < TILE_QUERIES; first += Q_STEP) {
    fetch_q(at);
    at[QUERY_AXIS] += Q_STEP;
    stage_q(0);
    barrier();
    if (Q_STEP == TILE_QUERIES || (first_row() >= first && first_row() < first + Q_STEP)) {
      [[unroll]] for (int i = 0; i < ROWS; ++i) {
        int row = first_row() - first + i * FRAGMENT_M;
        UNROLL for (int d = 0; d < DEPTH_FRAGMENTS; ++d) {
          queries[i][d] = q_fragment(0, row, d * FRAGMENT_K);
        }
      }
    }
    barrier();
  }
}

void multiply_keys() {
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    [[unroll]] for (int j = 0; j < KEY_FRAGMENTS; ++j) scores[i][j] = Sum(0.0);
  }
  UNROLL for (int d = 0; d < DEPTH_FRAGMENTS; ++d) {
    [[unroll]] for (int j = 0; j < KEY_FRAGMENTS; ++j) {
      Right keys = k_fragment(0, d * FRAGMENT_K, j * FRAGMENT_N);
      [[unroll]] for (int i = 0; i < ROWS; ++i) {
        scores[i][j] = coopMatMulAdd(queries[i][d], keys, scores[i][j]);
      }
    }
  }
}

void apply_score_hook(Position corner, bool all_visible) {
  Sum places = sum_places();
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    [[unroll]] for (int j = 0; j < KEY_FRAGMENTS; ++j) {
      Sum fragment = scores[i][j];
      [[unroll]] for (int e = 0; e < places.length(); ++e) {
        Position at = corner;
        at[QUERY_AXIS] += i * FRAGMENT_M + row_of(places[e]);
        at[KEY_AXIS] += j * FRAGMENT_N + column_of(places[e]);
        float value = fragment[e];
        if (all_visible) {
          score(at, value, value);
        } else {
          value = score_or_hidden(at, value);
        }
        fragment[e] = value;
      }
      scores[i][j] = fragment;
    }
  }
}

// The largest score in each of this invocation's places, over a row of fragments.
Sum largest_scores(int i) {
  Sum largest = scores[i][0];
  [[unroll]] for (int j = 1; j < KEY_FRAGMENTS; ++j) largest = larger_of(largest, scores[i][j]);
  return largest;
}

bool passes_top() {
  bool passes = false;
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    if (any_above(largest_scores(i), top[i])) passes = true;
  }
  return passes;
}

void raise_tops() {
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    Sum raised = larger_of(top[i], row_maximum(largest_scores(i)) + Sum(MARGIN));
    Sum shrink = weights_of(top[i], raised, 0.0);
    top[i] = raised;
    total[i] = total[i] * shrink;
    UNROLL for (int c = 0; c < COLUMNS; ++c) sum[i][c] = sum[i][c] * shrink;
  }
}

void add_values(bool in_place) {
  [[unroll]] for (int key = 0; key < TILE_KEYS; key += SPAN) {
    Left weights[ROWS][SPAN / FRAGMENT_K];
    [[unroll]] for (int i = 0; i < ROWS; ++i) {
      Sum wide[SPAN / FRAGMENT_N];
      [[unroll]] for (int j = 0; j < SPAN / FRAGMENT_N; ++j) {
        wide[j] = rounded(weights_of(scores[i][key / FRAGMENT_N + j], top[i], WEIGHT_LIFT));
      }
      to_operands(wide, weights[i], in_place);
    }
    [[unroll]] for (int k = 0; k < SPAN / FRAGMENT_K; ++k) {
      // The matrix unit adds up each row too, from the same rounded weights.
      [[unroll]] for (int i = 0; i < ROWS; ++i) {
        total[i] = coopMatMulAdd(weights[i][k], Right(Operand(1.0)), total[i]);
      }
      UNROLL for (int c = 0; c < COLUMNS; ++c) {
        Right values = v_fragment(V_START, key + k * FRAGMENT_K, c * FRAGMENT_N);
        [[unroll]] for (int i = 0; i < ROWS; ++i) {
          sum[i][c] = coopMatMulAdd(weights[i][k], values, sum[i][c]);
        }
      }
    }
  }
}

// How many of the workgroup's blocks, from the first, are wholly visible to all of its queries.
uint whole_blocks(Work work) {
  Index end = work.end_key;
#if CAUSAL
  end = min(end, work.corner[QUERY_AXIS] + CAUSAL_OFFSET + 1);
#endif
#if !SCORE_TAKES_PADDING
  if (work.corner[QUERY_AXIS] + TILE_QUERIES > QUERIES) return 0;
#endif
  return uint(quotient(max(end - work.first_key, 0), TILE_KEYS));
}

Index first_key_of(Work work, uint number) {
  Index block = staggered(Index(number), Index(whole_blocks(work)), work.tile_number);
  return work.first_key + block * TILE_KEYS;
}

void fetch_keys(Work work, Position at, uint number) {
  at[KEY_AXIS] = first_key_of(work, number);
  fetch_k(at);
}

// Stages block `number` of K, which has been fetched, and of V, and scores it. Gives whether any of
// the workgroup's scores has passed its row's top.
bool begin_block(Work work, Position at, uint number, bool all_visible) {
  at[KEY_AXIS] = first_key_of(work, number);
#if !V_START
  barrier();
#endif
  stage_k(0);
  fetch_v(at);
  barrier();
  multiply_keys();
  apply_score_hook(at, all_visible);
  if (passes_top()) tile[SIGNAL].x = number;
#if !V_START
  barrier();
#endif
  stage_v(V_START);
  barrier();
  return tile[SIGNAL].x == number;
}

void visit_keys(Work work, Position at, bool in_place) {
  uint last = uint(quotient(work.end_key - work.first_key - 1, TILE_KEYS));
#if COMPACT
  [[dont_unroll]] for (uint number = 0; number <= last; ++number) {
    fetch_keys(work, at, number);
    if (begin_block(work, at, number, !SCORE_EDGES)) raise_tops();
    add_values(in_place);
  }
#else
  uint number = 0, whole = SCORE_EDGES ? whole_blocks(work) : last + 1;
  [[dont_unroll]] do {
    fetch_keys(work, at, number);
    begin_block(work, at, number, !SCORE_EDGES);
    [[dont_unroll]] while (true) {
      raise_tops();
      if (number + 1 >= whole) break;
      // Most blocks pass through this loop. It has no branch, around which sums would be copied.
      bool passed;
      [[dont_unroll]] do {
        // Fetched in the round that stages them, or the driver would copy them between rounds.
        fetch_keys(work, at, ++number);
        add_values(in_place);
        passed = begin_block(work, at, number, true);
      } while (!passed && number + 1 < whole);
    }
    add_values(in_place);
  } while (SCORE_EDGES && ++number <= last);
#endif
}

void normalize_sums(Position corner, Index slice) {
  Sum places = sum_places();
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    Sum tops = top[i], totals = total[i];
#if MAY_SPLIT
    UNROLL for (int e = 0; e < places.length(); ++e) {
      Index query = corner[QUERY_AXIS] + i * FRAGMENT_M + row_of(places[e]);
      if (column_of(places[e]) == 0) save_state(slice, query, tops[e], totals[e]);
    }
#endif
    UNROLL for (int c = 0; c < COLUMNS; ++c) {
      Sum sums = sum[i][c];
      [[unroll]] for (int e = 0; e < sums.length(); ++e) sums[e] = normalized(sums[e], totals[e]);
      sum[i][c] = sums;
    }
  }
}

void run() {
  Work work = find_work();
  write_places();
  if (gl_LocalInvocationIndex == 0) tile[SIGNAL].x = ~0u;
  load_queries(work.corner);
  clear_sums();
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    top[i] = Sum(LOWEST);
    total[i] = Sum(0.0);
  }
  Position at = work.corner;
  at[QUERY_AXIS] += first_row();
  if (work.first_key < work.end_key) {
#if MAY_CONVERT_IN_PLACE
    if (places_agree()) {
      visit_keys(work, at, true);
    } else {
      visit_keys(work, at, false);
    }
#else
    visit_keys(work, at, false);
#endif
  }
  normalize_sums(at, work.slice);
  finish_sums(at, work.slice);
}
