// The inner loop of a product without matrix units. Each thread sums ROWS x COLUMNS results. Those
// come in groups of adjacent rows and columns that are interleaved with the other threads' groups,
// so that a subgroup reads shared memory without bank conflicts.
const uint LANES_M = MIDI_M / ROWS, LANES_N = MIDI_N / COLUMNS;

ivec2 subgroup_corner() {
  const uint ACROSS = TILE_N / MIDI_N;
  uint midi = gl_LocalInvocationIndex / (LANES_M * LANES_N);
  return ivec2(midi / ACROSS * MIDI_M, midi % ACROSS * MIDI_N);
}

int row_of(int i) {
  return int((i / GROUP_M * LANES_M + gl_LocalInvocationIndex / LANES_N % LANES_M) * GROUP_M) +
         i % GROUP_M;
}

int column_of(int j) {
  return int((j / GROUP_N * LANES_N + gl_LocalInvocationIndex % LANES_N) * GROUP_N) + j % GROUP_N;
}

void multiply() {
  ivec2 corner = subgroup_corner();
  UNROLL for (int k = 0; k < TILE_K; ++k) {
    float a[ROWS], b[COLUMNS];
    [[unroll]] for (int i = 0; i < ROWS; i += GROUP_M) {
      int row = corner.x + row_of(i);
      vec4 chunk = smem[k * A_PITCH + (row >> 2)];
      [[unroll]] for (int e = 0; e < GROUP_M; ++e) {
        a[i + e] = chunk[GROUP_M < 4 ? (row & 3) + e : e];
      }
    }
    [[unroll]] for (int j = 0; j < COLUMNS; j += GROUP_N) {
      int column = corner.y + column_of(j);
      vec4 chunk = smem[B_START + k * B_PITCH + (column >> 2)];
      [[unroll]] for (int e = 0; e < GROUP_N; ++e) {
        b[j + e] = chunk[GROUP_N < 4 ? (column & 3) + e : e];
      }
    }
    [[unroll]] for (int i = 0; i < ROWS; ++i) {
      [[unroll]] for (int j = 0; j < COLUMNS; ++j) sum[i][j] = fma(a[i], b[j], sum[i][j]);
    }
  }
}

// Writes all the sums. The outer loop stays rolled, so that the store hook's code appears once. The
// inner one selects the run by constant indices, which keeps the sums in registers.
void epilogue(Position corner, Index slice) {
  const int RUNS = ROWS * COLUMNS / RESULT_RUN;
  [[dont_unroll]] for (int number = 0; number < RUNS; ++number) {
    float run[RESULT_RUN];
    [[unroll]] for (int r = 0; r < RUNS; ++r) {
      if (r != number) continue;
      [[unroll]] for (int e = 0; e < RESULT_RUN; ++e) {
        int first = r * RESULT_RUN;
#if RESULT_ROW_MAJOR
        run[e] = sum[first / COLUMNS][first % COLUMNS + e];
#else
        run[e] = sum[first % ROWS + e][first / ROWS];
#endif
      }
    }
    Position at = corner;
    int first = number * RESULT_RUN;
#if RESULT_ROW_MAJOR
    at[M_AXIS] += row_of(first / COLUMNS);
    at[N_AXIS] += column_of(first % COLUMNS);
#else
    at[M_AXIS] += row_of(first % ROWS);
    at[N_AXIS] += column_of(first / ROWS);
#endif
    write_run(at, slice, run);
  }
}
