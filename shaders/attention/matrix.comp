// Attention on cooperative matrices. Each subgroup keeps its queries, scores and sums in fragments.
//
// Which thread holds which element of a fragment is the driver's choice, so finding a row's maximum
// is expensive. It is seldom needed: `row_max` is set a margin above the true maximum, and is
// raised only when a score exceeds it. All other work is element by element.
const int MIDI_QUERIES = ROWS * FRAGMENT_M, KEY_FRAGMENTS = TILE_KEYS / FRAGMENT_N;
const int DEPTH_FRAGMENTS = $DepthFragments;
const float MARGIN = 3.0 / (LOG2_E * SCORE_SCALE);  // A factor of eight in the weights.

FragmentA queries[ROWS][DEPTH_FRAGMENTS];
Accumulator scores[ROWS][KEY_FRAGMENTS];
Accumulator row_max[ROWS], total[ROWS];  // All the elements of a row hold that row's value.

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
    [[unroll]] for (int j = 0; j < KEY_FRAGMENTS; ++j) scores[i][j] = Accumulator(0.0);
  }
  UNROLL for (int d = 0; d < DEPTH_FRAGMENTS; ++d) {
    [[unroll]] for (int j = 0; j < KEY_FRAGMENTS; ++j) {
      FragmentB keys = k_fragment(0, d * FRAGMENT_K, j * FRAGMENT_N);
      [[unroll]] for (int i = 0; i < ROWS; ++i) {
        scores[i][j] = coopMatMulAdd(queries[i][d], keys, scores[i][j]);
      }
    }
  }
}

void apply_score_hook(Position corner, bool all_visible) {
  Accumulator indices = accumulator_indices();
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    [[unroll]] for (int j = 0; j < KEY_FRAGMENTS; ++j) {
      Accumulator fragment = scores[i][j];
      [[unroll]] for (int e = 0; e < indices.length(); ++e) {
        Position at = corner;
        at[QUERY_AXIS] += i * FRAGMENT_M + row_of(indices[e]);
        at[KEY_AXIS] += j * FRAGMENT_N + column_of(indices[e]);
        float value = fragment[e];
        if (all_visible) {
          score(at, value, value);
        } else {
          value = masked_score(at, value);
        }
        fragment[e] = value;
      }
      scores[i][j] = fragment;
    }
  }
}

// The elementwise maximum of row `i` of the score fragments.
Accumulator largest_scores(int i) {
  Accumulator largest = scores[i][0];
  [[unroll]] for (int j = 1; j < KEY_FRAGMENTS; ++j) {
    largest = elementwise_max(largest, scores[i][j]);
  }
  return largest;
}

bool exceeds_row_max() {
  bool exceeds = false;
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    if (any_above(largest_scores(i), row_max[i])) exceeds = true;
  }
  return exceeds;
}

void raise_row_max() {
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    Accumulator raised =
        elementwise_max(row_max[i], reduce_row_max(largest_scores(i)) + Accumulator(MARGIN));
    Accumulator rescale = weights_of(row_max[i], raised, 0.0);
    row_max[i] = raised;
    total[i] = total[i] * rescale;
    UNROLL for (int c = 0; c < COLUMNS; ++c) sum[i][c] = sum[i][c] * rescale;
  }
}

void add_values(bool in_place) {
  [[unroll]] for (int key = 0; key < TILE_KEYS; key += SPAN) {
    FragmentA weights[ROWS][SPAN / FRAGMENT_K];
    [[unroll]] for (int i = 0; i < ROWS; ++i) {
      Accumulator wide[SPAN / FRAGMENT_N];
      [[unroll]] for (int j = 0; j < SPAN / FRAGMENT_N; ++j) {
        wide[j] =
            rounded(weights_of(scores[i][key / FRAGMENT_N + j], row_max[i], WEIGHT_SCALE_LOG2));
      }
      to_operands(wide, weights[i], in_place);
    }
    [[unroll]] for (int k = 0; k < SPAN / FRAGMENT_K; ++k) {
      // The matrix unit adds up each row too, from the same rounded weights.
      [[unroll]] for (int i = 0; i < ROWS; ++i) {
        total[i] = coopMatMulAdd(weights[i][k], FragmentB(Operand(1.0)), total[i]);
      }
      UNROLL for (int c = 0; c < COLUMNS; ++c) {
        FragmentB values = v_fragment(V_START, key + k * FRAGMENT_K, c * FRAGMENT_N);
        [[unroll]] for (int i = 0; i < ROWS; ++i) {
          sum[i][c] = coopMatMulAdd(weights[i][k], values, sum[i][c]);
        }
      }
    }
  }
}

// How many of the workgroup's blocks, from the first, are wholly visible to all of its queries.
uint whole_blocks(Task task) {
  Index end = task.end_key;
#if CAUSAL
  end = min(end, task.corner[QUERY_AXIS] + CAUSAL_OFFSET + 1);
#endif
#if !SCORE_TAKES_PADDING
  if (task.corner[QUERY_AXIS] + TILE_QUERIES > QUERIES) return 0;
#endif
  return uint(quotient(max(end - task.first_key, 0), TILE_KEYS));
}

Index first_key_of(Task task, uint number) {
  Index block = staggered(Index(number), Index(whole_blocks(task)), task.tile_number);
  return task.first_key + block * TILE_KEYS;
}

void fetch_keys(Task task, Position at, uint number) {
  at[KEY_AXIS] = first_key_of(task, number);
  fetch_k(at);
}

// Stages block `number` of K, which has already been fetched, and of V, and computes its scores.
// Gives whether any score in the workgroup exceeds its row's `row_max`.
bool begin_block(Task task, Position at, uint number, bool all_visible) {
  at[KEY_AXIS] = first_key_of(task, number);
#if !V_START
  barrier();
#endif
  stage_k(0);
  fetch_v(at);
  barrier();
  multiply_keys();
  apply_score_hook(at, all_visible);
  if (exceeds_row_max()) smem[RESCALE_FLAG].x = number;
#if !V_START
  barrier();
#endif
  stage_v(V_START);
  barrier();
  return smem[RESCALE_FLAG].x == number;
}

void visit_keys(Task task, Position at, bool in_place) {
  uint last = uint(quotient(task.end_key - task.first_key - 1, TILE_KEYS));
#if COMPACT
  [[dont_unroll]] for (uint number = 0; number <= last; ++number) {
    fetch_keys(task, at, number);
    if (begin_block(task, at, number, !SCORE_EDGES)) raise_row_max();
    add_values(in_place);
  }
#else
  uint number = 0, whole = SCORE_EDGES ? whole_blocks(task) : last + 1;
  [[dont_unroll]] do {
    fetch_keys(task, at, number);
    begin_block(task, at, number, !SCORE_EDGES);
    [[dont_unroll]] while (true) {
      raise_row_max();
      if (number + 1 >= whole) break;
      // Most blocks take this loop. Rescaling is kept out of it, since at a branch the driver would
      // copy the sums to other registers.
      bool exceeded;
      [[dont_unroll]] do {
        // Keys are fetched and staged in the same iteration. Otherwise the driver would copy their
        // registers from one iteration to the next.
        fetch_keys(task, at, ++number);
        add_values(in_place);
        exceeded = begin_block(task, at, number, true);
      } while (!exceeded && number + 1 < whole);
    }
    add_values(in_place);
  } while (SCORE_EDGES && ++number <= last);
#endif
}

void normalize_sums(Position corner, Index slice) {
  Accumulator indices = accumulator_indices();
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    Accumulator row_maxes = row_max[i], totals = total[i];
#if MAY_SPLIT
    UNROLL for (int e = 0; e < indices.length(); ++e) {
      Index query = corner[QUERY_AXIS] + i * FRAGMENT_M + row_of(indices[e]);
      if (column_of(indices[e]) == 0) save_state(slice, query, row_maxes[e], totals[e]);
    }
#endif
    UNROLL for (int c = 0; c < COLUMNS; ++c) {
      Accumulator sums = sum[i][c];
      [[unroll]] for (int e = 0; e < sums.length(); ++e) sums[e] = normalized(sums[e], totals[e]);
      sum[i][c] = sums;
    }
  }
}

void run() {
  Task task = find_task();
  write_index_matrices();
  if (gl_LocalInvocationIndex == 0) smem[RESCALE_FLAG].x = ~0u;
  load_queries(task.corner);
  clear_sums();
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    row_max[i] = Accumulator(LOWEST);
    total[i] = Accumulator(0.0);
  }
  Position at = task.corner;
  at[QUERY_AXIS] += first_row();
  if (task.first_key < task.end_key) {
#if MAY_CONVERT_IN_PLACE
    if (layouts_match()) {
      visit_keys(task, at, true);
    } else {
      visit_keys(task, at, false);
    }
#else
    visit_keys(task, at, false);
#endif
  }
  normalize_sums(at, task.slice);
  epilogue(at, task.slice);
}
