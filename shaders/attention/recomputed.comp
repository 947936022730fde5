// The attention skeleton with no softmax, on cooperative matrices: the score hook gives each weight
// as it is. No row's maximum is needed, so only SPAN keys' scores are in registers at a time.
const int MIDI_QUERIES = ROWS * FRAGMENT_M, DEPTH_FRAGMENTS = $DepthFragments;
const int SPAN_FRAGMENTS = SPAN / FRAGMENT_N;

FragmentA queries[ROWS][DEPTH_FRAGMENTS];
#if TWO_PRODUCTS
FragmentA second_queries[ROWS][DEPTH_FRAGMENTS];
#endif

#if TAKES_MAX
// GLSL's max may drop a NaN, and testing each score is slow. These sums are NaN if a score was.
Accumulator magnitudes[ROWS];

#endif
int first_row() { return int(gl_SubgroupID) * MIDI_QUERIES; }

// The queries pass through the memory that the keys will use, Q_STEP of them at a time.
void load_queries(Position at) {
  UNROLL for (int first = 0; first < TILE_QUERIES; first += Q_STEP) {
    fetch_q(at);
    stage_q(0);
#if TWO_PRODUCTS
    fetch_q2(at);
    stage_q2(Q2_START);
#endif
    at[QUERY_AXIS] += Q_STEP;
    barrier();
    if (Q_STEP == TILE_QUERIES || (first_row() >= first && first_row() < first + Q_STEP)) {
      [[unroll]] for (int i = 0; i < ROWS; ++i) {
        int row = first_row() - first + i * FRAGMENT_M;
        UNROLL for (int d = 0; d < DEPTH_FRAGMENTS; ++d) {
          queries[i][d] = q_fragment(0, row, d * FRAGMENT_K);
#if TWO_PRODUCTS
          second_queries[i][d] = q2_fragment(Q2_START, row, d * FRAGMENT_K);
#endif
        }
      }
    }
    barrier();
  }
}

// The weights of the fragment of keys that starts `key` into the staged block, for every row.
void weigh(Position corner, int key, bool quick, Accumulator indices,
           out Accumulator weights[ROWS]) {
  Accumulator first[ROWS], second[ROWS];
  [[unroll]] for (int i = 0; i < ROWS; ++i) first[i] = second[i] = Accumulator(0.0);
  UNROLL for (int d = 0; d < DEPTH_FRAGMENTS; ++d) {
    FragmentB keys = k_fragment(0, d * FRAGMENT_K, key);
    [[unroll]] for (int i = 0; i < ROWS; ++i) first[i] = coopMatMulAdd(queries[i][d], keys, first[i]);
#if TWO_PRODUCTS
    keys = k2_fragment(K2_START, d * FRAGMENT_K, key);
    [[unroll]] for (int i = 0; i < ROWS; ++i) {
      second[i] = coopMatMulAdd(second_queries[i][d], keys, second[i]);
    }
#endif
  }
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    Accumulator fragment = first[i], other = second[i];
    [[unroll]] for (int e = 0; e < indices.length(); ++e) {
      Position at = corner;
      ivec2 place = place_of(indices, e, quick);
      at[QUERY_AXIS] += i * FRAGMENT_M + place.x;
      at[KEY_AXIS] += key + place.y;
      float value = fragment[e];
#if TWO_PRODUCTS
      second_product = other[e];
#endif
      if (quick || !SCORE_EDGES) {
        score(at, value, value);
      } else {
        value = masked_score(at, value);
      }
      fragment[e] = value;
    }
    weights[i] = fragment;
  }
}

#if HAS_VALUES
// Rounds weights of any sign and size to the operands' type.
Accumulator rounded_signed(Accumulator weights) {
#if BF16_WEIGHTS
  [[unroll]] for (int e = 0; e < weights.length(); ++e) {
    // Adding 1.5 * 2^16 times the leading bit shifts out the bits that bf16 lacks. That sum would
    // overflow for the very largest weights, so those are left to the conversion.
    float leading = uintBitsToFloat(min(floatBitsToUint(weights[e]) & 0x7f800000u, 0x72000000u));
    precise float shifted = fma(leading, 98304.0, weights[e]);
    precise float high = fma(leading, -98304.0, shifted);
    weights[e] = high;
  }
  return weights;
#else
  return rounded(weights);
#endif
}

#endif
// A `quick` block is wholly visible, and its fragments have the expected layout.
void add_block(Position corner, bool quick, bool in_place, Accumulator indices) {
  UNROLL for (int key = 0; key < TILE_KEYS; key += SPAN) {
    Accumulator wide[ROWS][SPAN_FRAGMENTS];
    [[unroll]] for (int j = 0; j < SPAN_FRAGMENTS; ++j) {
      Accumulator weights[ROWS];
      weigh(corner, key + j * FRAGMENT_N, quick, indices, weights);
      [[unroll]] for (int i = 0; i < ROWS; ++i) wide[i][j] = weights[i];
    }
#if HAS_VALUES
    FragmentA weights[ROWS][SPAN / FRAGMENT_K];
    [[unroll]] for (int i = 0; i < ROWS; ++i) {
      [[unroll]] for (int j = 0; j < SPAN_FRAGMENTS; ++j) wide[i][j] = rounded_signed(wide[i][j]);
      to_operands(wide[i], weights[i], in_place);
    }
    [[unroll]] for (int k = 0; k < SPAN / FRAGMENT_K; ++k) {
      UNROLL for (int c = 0; c < COLUMNS; ++c) {
        FragmentB values = v_fragment(V_START, key + k * FRAGMENT_K, c * FRAGMENT_N);
        [[unroll]] for (int i = 0; i < ROWS; ++i) {
          sum[i][c] = coopMatMulAdd(weights[i][k], values, sum[i][c]);
        }
      }
    }
#else
    // A row's columns are combined with each other only at the end.
    [[unroll]] for (int i = 0; i < ROWS; ++i) {
      Accumulator running = sum[i][0];
      [[unroll]] for (int j = 0; j < SPAN_FRAGMENTS; ++j) {
        Accumulator weights = wide[i][j];
        [[unroll]] for (int e = 0; e < running.length(); ++e) {
#if TAKES_MAX
          running[e] = max(running[e], weights[e]);
          magnitudes[i][e] += abs(weights[e]);
#else
          running[e] += weights[e];
#endif
        }
      }
      sum[i][0] = running;
    }
#endif
  }
}

// Whether every query of the workgroup sees every key of the block that starts at `key`.
bool is_whole(Task task, Index key) {
  Index query = task.corner[QUERY_AXIS];
#if HIDES_EARLIER_KEYS
  if (query + (TILE_QUERIES - 1) - key > CAUSAL_OFFSET) return false;
#elif CAUSAL
  if (key + (TILE_KEYS - 1) - query > CAUSAL_OFFSET) return false;
#endif
  return key + TILE_KEYS <= KEYS && query + TILE_QUERIES <= QUERIES;
}

void fetch_block(Position at) {
  fetch_k(at);
#if TWO_PRODUCTS
  fetch_k2(at);
#endif
#if HAS_VALUES
  fetch_v(at);
#endif
}

void stage_block() {
  stage_k(0);
#if TWO_PRODUCTS
  stage_k2(K2_START);
#endif
#if HAS_VALUES
  stage_v(V_START);
#endif
  barrier();
}

// Adds the staged block, and moves `at` on. Meanwhile the next block's loads are in flight. The last
// is fetched twice.
void visit_block(Task task, inout Position at, bool quick, bool in_place, Accumulator indices) {
  Position next = at;
  if (at[KEY_AXIS] + TILE_KEYS < task.end_key) next[KEY_AXIS] += TILE_KEYS;
  fetch_block(next);
  add_block(at, quick, in_place, indices);
  barrier();
  stage_block();
  at[KEY_AXIS] += TILE_KEYS;
}

void visit_keys(Task task, Position at, bool in_place) {
  Accumulator indices = accumulator_indices();
  check_layout();
  at[KEY_AXIS] = task.first_key;
  fetch_block(at);
  stage_block();
  [[dont_unroll]] while (at[KEY_AXIS] < task.end_key) {
#if COMPACT
    visit_block(task, at, false, in_place, indices);
#else
    if (!layout_is_expected() || (SCORE_EDGES && !is_whole(task, at[KEY_AXIS]))) {
      visit_block(task, at, false, in_place, indices);
      continue;
    }
    // Most blocks take this loop. At a branch within it, the driver would copy the sums.
    [[dont_unroll]] do {
      visit_block(task, at, true, in_place, indices);
    } while (at[KEY_AXIS] < task.end_key && (!SCORE_EDGES || is_whole(task, at[KEY_AXIS])));
#endif
  }
}
#if !HAS_VALUES

// Combines each row's columns, through the staging tile, and writes the one result.
void write_rows(Position corner, Index slice) {
  barrier();
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
#if TAKES_MAX
    [[unroll]] for (int e = 0; e < sum[i][0].length(); ++e) {
      if (is_nan(magnitudes[i][e])) sum[i][0][e] = NAN;
    }
#endif
    coopMatStore(sum[i][0], smem, staging_start(), STAGING_PITCH, gl_CooperativeMatrixLayoutRowMajor);
    subgroup_sync();
    for (int row = int(gl_SubgroupInvocationID); row < FRAGMENT_M; row += SUBGROUP_SIZE) {
      float run[RESULT_RUN], result = HIDDEN;
      [[unroll]] for (int c = 0; c < FRAGMENT_N / 4; ++c) {
        vec4 chunk = uintBitsToFloat(smem[staging_start() + row * STAGING_PITCH + c]);
        result = combine(result, combine(combine(chunk.x, chunk.y), combine(chunk.z, chunk.w)));
      }
      [[unroll]] for (int e = 0; e < RESULT_RUN; ++e) run[e] = result;
      Position at = corner;
      at[QUERY_AXIS] += i * FRAGMENT_M + row;
      write_run(at, slice, run);
    }
    subgroup_sync();
  }
}
#endif

void run() {
  Task task = find_task();
  write_index_matrices();
  load_queries(task.corner);
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    UNROLL for (int c = 0; c < COLUMNS; ++c) sum[i][c] = Accumulator(HIDDEN);
#if TAKES_MAX
    magnitudes[i] = Accumulator(0.0);
#endif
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
#if HAS_VALUES
  epilogue(at, task.slice);
#else
  write_rows(at, task.slice);
#endif
}
