// A product with only a few rows, whose speed is that of reading B once. Each thread takes COLUMNS
// columns and every LANES_K-th piece of K straight from memory. The workgroup then adds up its
// threads' sums.
const uint LANES_N = TILE_N / COLUMNS, LANES_K = TILE_K / DEPTH;
shared float partial[LANES_K][TILE_N + 1];

void read_b(Position corner, out float b[DEPTH][COLUMNS]) {
#if B_ROW_MAJOR
  UNROLL for (int k = 0; k < DEPTH; ++k) {
    Position at = corner;
    at[K_AXIS] += k;
    b_run(at, b[k]);
  }
#else
  UNROLL for (int j = 0; j < COLUMNS; ++j) {
    Position at = corner;
    at[N_AXIS] += j;
    float run[DEPTH];
    b_run(at, run);
    [[unroll]] for (int k = 0; k < DEPTH; ++k) b[k][j] = run[k];
  }
#endif
}

void run() {
  Task task = find_task();
  uint thread = gl_LocalInvocationIndex;
#if B_ROW_MAJOR
  int lane_n = int(thread % LANES_N), lane_k = int(thread / LANES_N);
#else
  int lane_n = int(thread / LANES_K), lane_k = int(thread % LANES_K);
#endif
  clear_sums();
  for (Index block = task.first_block; block < task.end_block; ++block) {
    Position at = task.corner;
    at[N_AXIS] += lane_n * COLUMNS;
    at[K_AXIS] = block * TILE_K + lane_k * DEPTH;
    float b[DEPTH][COLUMNS];
    read_b(at, b);
    UNROLL for (int i = 0; i < TILE_M; ++i, ++at[M_AXIS]) {
      float a[DEPTH];
      a_run(at, a);
      [[unroll]] for (int k = 0; k < DEPTH; ++k) {
        [[unroll]] for (int j = 0; j < COLUMNS; ++j) sum[i][j] = fma(a[k], b[k][j], sum[i][j]);
      }
    }
#if COMPENSATED
    after_block(block);
#endif
  }
#if COMPENSATED
  finish_sums();
#endif

  [[dont_unroll]] for (int row = 0; row < TILE_M; ++row) {
    [[unroll]] for (int i = 0; i < TILE_M; ++i) {
      if (i != row) continue;
      [[unroll]] for (int j = 0; j < COLUMNS; ++j) {
        partial[lane_k][lane_n * COLUMNS + j] = sum[i][j];
      }
    }
    barrier();
    // Each column is added up in two rounds: by PARTIAL_SUMS threads in parallel, and then by one.
    if (thread < TILE_N * PARTIAL_SUMS) {
      float total = 0.0;
      for (uint k = thread / TILE_N; k < LANES_K; k += PARTIAL_SUMS) {
        total += partial[k][thread % TILE_N];
      }
      partial[thread / TILE_N][thread % TILE_N] = total;
    }
    barrier();
    if (thread < TILE_N) {
      float total[1] = {0.0};
      for (int k = 0; k < PARTIAL_SUMS; ++k) total[0] += partial[k][thread];
      Position at = task.corner;
      at[M_AXIS] += row;
      at[N_AXIS] += int(thread);
      write_run(at, task.slice, total);
    }
    barrier();
  }
}
