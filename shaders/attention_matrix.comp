// Attention on cooperative matrices. Each subgroup keeps its queries, scores and sums in fragments.
//
// Which invocation holds which element of a fragment is the driver's choice, so a row's maximum
// takes a trip through shared memory. It is seldom needed: `top` is set a margin above the maximum,
// and moves only when a score passes it. All other work is element by element.
const int MIDI_QUERIES = ROWS * FRAGMENT_M, KEY_FRAGMENTS = TILE_KEYS / FRAGMENT_N;
const int DEPTH_FRAGMENTS = (DEPTH + FRAGMENT_K - 1) / FRAGMENT_K;
const float MARGIN = 2.0794415;  // log(8): f16 weights lose three bits of their range.

Left queries[ROWS][DEPTH_FRAGMENTS];
Sum scores[ROWS][KEY_FRAGMENTS];
Sum top[ROWS];    // The same all along each row.
Sum total[ROWS];  // Added up along each row at the end.
Sum places;       // The low bits of each element hold its own row and column.

int first_row() { return int(gl_SubgroupID) * MIDI_QUERIES; }
int scratch() { return SCRATCH_START + int(gl_SubgroupID) * SCRATCH_CHUNKS; }
int row_of(int e) { return floatBitsToInt(places[e]) >> 8 & 0xff; }
int column_of(int e) { return floatBitsToInt(places[e]) & 0xff; }

void learn_places() {
  const uint CHUNKS = FRAGMENT_N / 4;
  for (uint i = gl_SubgroupInvocationID; i < FRAGMENT_M * CHUNKS; i += SUBGROUP_SIZE) {
    tile[scratch() + i] = (0x3f800000u | i / CHUNKS << 8 | i % CHUNKS * 4) + uvec4(0, 1, 2, 3);
  }
  subgroup_sync();
  coopMatLoad(places, tile, scratch(), CHUNKS, gl_CooperativeMatrixLayoutRowMajor);
  subgroup_sync();
}

#if NV_MATRIX2
float added(const in float a, const in float b) { return a + b; }
float larger(const in float a, const in float b) { return max(a, b); }

// Gives every element the maximum, or the sum, of its row.
Sum across_rows(Sum fragment, bool adds) {
  Sum reduced;
  if (adds) {
    coopMatReduceNV(reduced, fragment, gl_CooperativeMatrixReduceRowNV, added);
  } else {
    coopMatReduceNV(reduced, fragment, gl_CooperativeMatrixReduceRowNV, larger);
  }
  return reduced;
}
#else
// Many devices lay an operand out as they do an accumulator. Then weights can stay where they are.
Left operand_places;
bool same_places;

uint operand_place(int e) { return pack_operand(float(operand_places[e]), 0.0) & 0x3ffu; }

void learn_operand_places() {
  for (uint i = gl_SubgroupInvocationID; i < FRAGMENT_M * FRAGMENT_K / 8; i += SUBGROUP_SIZE) {
    tile[scratch() + i] = (0x3c00u + i * 8 + uvec4(0, 2, 4, 6)) * 0x10001u + 0x10000u;
  }
  subgroup_sync();
  coopMatLoad(operand_places, tile, scratch(), FRAGMENT_K / 8, gl_CooperativeMatrixLayoutRowMajor);
  subgroup_sync();
  bool same = places.length() == operand_places.length();
  [[unroll]] for (int e = 0; e < min(places.length(), operand_places.length()); ++e) {
    if (operand_place(e) != row_of(e) * FRAGMENT_K + column_of(e)) same = false;
  }
  same_places = subgroupAll(same);
}

// Gives every element the maximum, or the sum, of its row.
Sum across_rows(Sum fragment, bool adds) {
  const int CHUNKS = FRAGMENT_N / 4;
  coopMatStore(fragment, tile, scratch(), CHUNKS, gl_CooperativeMatrixLayoutRowMajor);
  subgroup_sync();
  [[unroll]] for (int first = 0; first < FRAGMENT_M; first += SUBGROUP_SIZE) {
    int row = first + int(gl_SubgroupInvocationID), start = scratch() + row * CHUNKS;
    if (row >= FRAGMENT_M) continue;
    vec4 four = uintBitsToFloat(tile[start]);
    [[unroll]] for (int c = 1; c < CHUNKS; ++c) {
      vec4 next = uintBitsToFloat(tile[start + c]);
      four = adds ? four + next : max(four, next);
    }
    vec2 two = adds ? four.xy + four.zw : max(four.xy, four.zw);
    tile[start].x = floatBitsToUint(adds ? two.x + two.y : max(two.x, two.y));
  }
  subgroup_sync();
  [[unroll]] for (int e = 0; e < fragment.length(); ++e) {
    fragment[e] = uintBitsToFloat(tile[scratch() + row_of(e) * CHUNKS].x);
  }
  subgroup_sync();
  return fragment;
}
#endif

// The queries pass through the memory that K will use, Q_STEP of them at a time.
void load_queries(Position at) {
  [[unroll]] for (int first = 0; first < TILE_QUERIES; first += Q_STEP) {
    fetch_q(at);
    at[QUERY_AXIS] += Q_STEP;
    stage_q(0);
    barrier();
    if (first_row() >= first && first_row() < first + Q_STEP) {
      [[unroll]] for (int i = 0; i < ROWS; ++i) {
        int row = first_row() - first + i * FRAGMENT_M;
        [[unroll]] for (int d = 0; d < DEPTH_FRAGMENTS; ++d) {
          queries[i][d] = q_fragment(0, row, d * FRAGMENT_K);
        }
      }
    }
    barrier();
  }
}

void multiply_keys() {
  [[unroll]] for (int d = 0; d < DEPTH_FRAGMENTS; ++d) {
    [[unroll]] for (int j = 0; j < KEY_FRAGMENTS; ++j) {
      Right keys = k_fragment(0, d * FRAGMENT_K, j * FRAGMENT_N);
      [[unroll]] for (int i = 0; i < ROWS; ++i) {
        if (d == 0) scores[i][j] = Sum(0.0);
        scores[i][j] = coopMatMulAdd(queries[i][d], keys, scores[i][j]);
      }
    }
  }
}

void apply_score_hook(Position corner, bool all_visible) {
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    [[unroll]] for (int j = 0; j < KEY_FRAGMENTS; ++j) {
      [[unroll]] for (int e = 0; e < places.length(); ++e) {
        Position at = corner;
        at[QUERY_AXIS] += i * FRAGMENT_M + row_of(e);
        at[KEY_AXIS] += j * FRAGMENT_N + column_of(e);
        float value = scores[i][j][e];
        if (all_visible) {
          score(at, value, value);
        } else {
          value = score_or_hidden(at, value);
        }
        scores[i][j][e] = value;
      }
    }
  }
}

void raise_tops() {
  Sum largest[ROWS];
  bool passed = false;
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    largest[i] = scores[i][0];
    [[unroll]] for (int e = 0; e < places.length(); ++e) {
      [[unroll]] for (int j = 1; j < KEY_FRAGMENTS; ++j) {
        largest[i][e] = max(largest[i][e], scores[i][j][e]);
      }
      if (largest[i][e] > top[i][e]) passed = true;
    }
  }
  if (!subgroupAny(passed)) return;
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    Sum row_largest = across_rows(largest[i], false);
    [[unroll]] for (int e = 0; e < places.length(); ++e) {
      float raised = max(top[i][e], row_largest[e] + MARGIN);
      float shrink = weight_of(top[i][e], raised);
      top[i][e] = raised;
      total[i][e] *= shrink;
      [[unroll]] for (int c = 0; c < COLUMNS; ++c) sum[i][c][e] *= shrink;
    }
  }
}

Left weights[ROWS][TILE_KEYS / FRAGMENT_K];

#if !NV_MATRIX2
// Turns accumulators into operands by way of shared memory.
void exchange_weights() {
  const int SPAN = max(FRAGMENT_K, FRAGMENT_N);
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    [[unroll]] for (int first = 0; first < TILE_KEYS; first += SPAN) {
      [[unroll]] for (int key = 0; key < SPAN; key += FRAGMENT_N) {
        coopMatStore(scores[i][(first + key) / FRAGMENT_N], tile, scratch() + key / 4, SPAN / 4,
                     gl_CooperativeMatrixLayoutRowMajor);
      }
      subgroup_sync();
      [[unroll]] for (int key = 0; key < SPAN; key += FRAGMENT_K) {
        [[unroll]] for (int e = 0; e < operand_places.length(); ++e) {
          uint place = operand_place(e), at = place / FRAGMENT_K * SPAN + place % FRAGMENT_K + key;
          float weight = uintBitsToFloat(tile[scratch() + at / 4][at % 4]);
          weights[i][(first + key) / FRAGMENT_K][e] = Operand(weight);
        }
      }
      subgroup_sync();
    }
  }
}

#endif
void find_weights() {
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    [[unroll]] for (int j = 0; j < KEY_FRAGMENTS; ++j) {
      [[unroll]] for (int e = 0; e < places.length(); ++e) {
        scores[i][j][e] = weight_of(scores[i][j][e], top[i][e]);
      }
      total[i] += scores[i][j];
#if NV_MATRIX2
      weights[i][j] = Left(scores[i][j]);
#endif
    }
  }
#if !NV_MATRIX2
#if SQUARE
  if (same_places) {
    [[unroll]] for (int i = 0; i < ROWS; ++i) {
      [[unroll]] for (int j = 0; j < KEY_FRAGMENTS; ++j) {
        [[unroll]] for (int e = 0; e < min(places.length(), operand_places.length()); ++e) {
          weights[i][j][e] = Operand(scores[i][j][e]);
        }
      }
    }
    return;
  }
#endif
  exchange_weights();
#endif
}

void add_values() {
  [[unroll]] for (int key = 0; key < TILE_KEYS; key += FRAGMENT_K) {
    [[unroll]] for (int c = 0; c < COLUMNS; ++c) {
      Right values = v_fragment(V_START, key, c * FRAGMENT_N);
      [[unroll]] for (int i = 0; i < ROWS; ++i) {
        sum[i][c] = coopMatMulAdd(weights[i][key / FRAGMENT_K], values, sum[i][c]);
      }
    }
  }
}

void normalize_sums(Position corner, Index slice) {
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    Sum row_total = across_rows(total[i], true);
    [[unroll]] for (int e = 0; e < places.length(); ++e) {
      Index query = corner[QUERY_AXIS] + i * FRAGMENT_M + row_of(e);
      if (column_of(e) == 0) save_state(slice, query, top[i][e], row_total[e]);
      [[unroll]] for (int c = 0; c < COLUMNS; ++c) {
        sum[i][c][e] = normalized(sum[i][c][e], row_total[e]);
      }
    }
  }
}

void run() {
  Work work = find_work();
  learn_places();
#if !NV_MATRIX2
  learn_operand_places();
#endif
  load_queries(work.corner);
  clear_sums();
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    top[i] = Sum(LOWEST);
    total[i] = Sum(0.0);
  }
  Position at = work.corner;
  at[QUERY_AXIS] += first_row();
  at[KEY_AXIS] = work.first_key;
  if (work.first_key < work.end_key) fetch_k(at);
  [[dont_unroll]] while (at[KEY_AXIS] < work.end_key) {
#if !V_START
    barrier();
#endif
    stage_k(0);
    barrier();
    fetch_v(at);
    multiply_keys();
    // A tile is wholly visible when its last key is visible to its first query and to its last.
    Position first = at, last = at;
    first[KEY_AXIS] += TILE_KEYS - 1;
    last[KEY_AXIS] += TILE_KEYS - 1;
    last[QUERY_AXIS] += MIDI_QUERIES - 1;
    if (!SCORE_EDGES || (is_visible(first) && is_visible(last))) {
      apply_score_hook(at, true);
    } else {
      apply_score_hook(at, false);
    }
    raise_tops();
    find_weights();
#if !V_START
    barrier();
#endif
    stage_v(V_START);
    barrier();
    at[KEY_AXIS] += TILE_KEYS;
    if (at[KEY_AXIS] < work.end_key) fetch_k(at);
    add_values();
  }
  normalize_sums(at, work.slice);
  finish_sums(at, work.slice);
}
