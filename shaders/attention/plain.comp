// Attention without matrix units. LANES threads share ROWS queries: each takes every LANES-th key
// for the scores, and every LANES-th chunk of the value depth for the sums. Q and K are staged a
// piece of the depth at a time, and V a few keys at a time, so that any depth fits.
const int KEYS_EACH = TILE_KEYS / LANES, VALUE_CHUNKS = (int(VALUE_DEPTH) + 3) / 4;
const int COLUMNS = (VALUE_CHUNKS + LANES - 1) / LANES, WEIGHT_PITCH = $WeightPitch;
shared vec4 weights[$WeightChunks];
shared vec4 exchange[$ExchangeChunks];

int lane, first_row;
float scores[ROWS][KEYS_EACH], row_max[ROWS], total[ROWS];
vec4 sum[ROWS][COLUMNS];
#if COMPENSATED
// What the earlier blocks of keys gave. `total` and `sum` then hold only the current block.
float earlier_total[ROWS];
vec4 earlier_sum[ROWS][COLUMNS];

void fold_block() {
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    fold_into(earlier_total[i], total[i]);
    [[unroll]] for (int c = 0; c < COLUMNS; ++c) {
      [[unroll]] for (int e = 0; e < 4; ++e) fold_into(earlier_sum[i][c][e], sum[i][c][e]);
    }
  }
}
#endif

void multiply_keys(Position at) {
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    [[unroll]] for (int j = 0; j < KEYS_EACH; ++j) scores[i][j] = 0.0;
  }
  [[dont_unroll]] for (at[DEPTH_AXIS] = 0; at[DEPTH_AXIS] < DEPTH; at[DEPTH_AXIS] += DEPTH_STEP) {
    fetch_q(at);
    fetch_k(at);
    barrier();
    stage_q(0);
    stage_k(K_START);
    barrier();
    UNROLL for (int d = 0; d < DEPTH_STEP / 4; ++d) {
      vec4 q[ROWS];
      [[unroll]] for (int i = 0; i < ROWS; ++i) q[i] = smem[(first_row + i) * Q_PITCH + d];
      [[unroll]] for (int j = 0; j < KEYS_EACH; ++j) {
        vec4 k = smem[K_START + (j * LANES + lane) * K_PITCH + d];
        [[unroll]] for (int i = 0; i < ROWS; ++i) {
          [[unroll]] for (int e = 0; e < 4; ++e) scores[i][j] = fma(q[i][e], k[e], scores[i][j]);
        }
      }
    }
  }
}

// Leaves a value where the other threads of its row can read it after a barrier.
void share(int row, float value) {
  exchange[(first_row + row) * (LANES / 4) + (lane >> 2)][lane & 3] = value;
}

void update_softmax(Position corner) {
  UNROLL for (int i = 0; i < ROWS; ++i) {
    float largest = row_max[i];
    [[unroll]] for (int j = 0; j < KEYS_EACH; ++j) {
      Position at = corner;
      at[QUERY_AXIS] += first_row + i;
      at[KEY_AXIS] += j * LANES + lane;
      scores[i][j] = masked_score(at, scores[i][j]);
      largest = max(largest, scores[i][j]);
    }
    share(i, largest);
  }
  barrier();
  UNROLL for (int i = 0; i < ROWS; ++i) {
    vec4 chunk = vec4(LOWEST);
    UNROLL for (int c = 0; c < LANES / 4; ++c) {
      chunk = max(chunk, exchange[(first_row + i) * (LANES / 4) + c]);
    }
    float largest = max(max(chunk.x, chunk.y), max(chunk.z, chunk.w));
    float rescale = weight_of(row_max[i], largest);
    row_max[i] = largest;
    total[i] *= rescale;
    [[unroll]] for (int c = 0; c < COLUMNS; ++c) sum[i][c] *= rescale;
#if COMPENSATED
    earlier_total[i] *= rescale;
    [[unroll]] for (int c = 0; c < COLUMNS; ++c) earlier_sum[i][c] *= rescale;
#endif
    [[unroll]] for (int j = 0; j < KEYS_EACH; ++j) {
      int key = j * LANES + lane;
      float weight = weight_of(scores[i][j], largest);
      total[i] += weight;
      weights[(first_row + i) * WEIGHT_PITCH + (key >> 2)][key & 3] = weight;
    }
  }
}

void add_values(Position at) {
  [[dont_unroll]] for (int first = 0; first < TILE_KEYS; first += KEY_STEP) {
    fetch_v(at);
    at[KEY_AXIS] += KEY_STEP;
    barrier();
    stage_v(0);
    barrier();
    UNROLL for (int key = 0; key < KEY_STEP; key += 4) {
      vec4 w[ROWS];
      [[unroll]] for (int i = 0; i < ROWS; ++i) {
        w[i] = weights[(first_row + i) * WEIGHT_PITCH + ((first + key) >> 2)];
      }
      [[unroll]] for (int e = 0; e < 4; ++e) {
        [[unroll]] for (int c = 0; c < COLUMNS; ++c) {
          vec4 v = smem[(key + e) * V_PITCH + min(c * LANES + lane, VALUE_CHUNKS - 1)];
          [[unroll]] for (int i = 0; i < ROWS; ++i) sum[i][c] = fma(vec4(w[i][e]), v, sum[i][c]);
        }
      }
    }
  }
}

void epilogue(Task task) {
  [[unroll]] for (int i = 0; i < ROWS; ++i) share(i, total[i]);
  barrier();
  UNROLL for (int i = 0; i < ROWS; ++i) {
    vec4 chunk = vec4(0.0);
    UNROLL for (int c = 0; c < LANES / 4; ++c) chunk += exchange[(first_row + i) * (LANES / 4) + c];
    float row_total = (chunk.x + chunk.y) + (chunk.z + chunk.w);
    Position at = task.corner;
    at[QUERY_AXIS] += first_row + i;
    if (lane == 0) save_state(task.slice, at[QUERY_AXIS], row_max[i], row_total);
    UNROLL for (int c = 0; c < COLUMNS; ++c) {
      float run[4];
      [[unroll]] for (int e = 0; e < 4; ++e) run[e] = normalized(sum[i][c][e], row_total);
      at[VALUE_AXIS] = (c * LANES + lane) * 4;
      write_run(at, task.slice, run);
    }
  }
}

void run() {
  Task task = find_task();
  lane = int(gl_LocalInvocationIndex % LANES);
  first_row = int(gl_LocalInvocationIndex / LANES) * ROWS;
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    row_max[i] = LOWEST;
    total[i] = 0.0;
    [[unroll]] for (int c = 0; c < COLUMNS; ++c) sum[i][c] = vec4(0.0);
#if COMPENSATED
    earlier_total[i] = 0.0;
    [[unroll]] for (int c = 0; c < COLUMNS; ++c) earlier_sum[i][c] = vec4(0.0);
#endif
  }
  Position at = task.corner;
  [[dont_unroll]] for (Index key = task.first_key; key < task.end_key; key += TILE_KEYS) {
    at[KEY_AXIS] = key;
    multiply_keys(at);
    update_softmax(at);
    add_values(at);
#if COMPENSATED
    fold_block();
#endif
  }
#if COMPENSATED
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    total[i] += earlier_total[i];
    [[unroll]] for (int c = 0; c < COLUMNS; ++c) sum[i][c] += earlier_sum[i][c];
  }
#endif
  epilogue(task);
}
