// The inner loop of a product on cooperative matrices.
//
// Where this subgroup's tile starts within the workgroup's.
ivec2 subgroup_corner() {
  const uint ACROSS = TILE_N / MIDI_N;
  return ivec2(gl_SubgroupID / ACROSS * MIDI_M, gl_SubgroupID % ACROSS * MIDI_N);
}

#if PIPELINED
// A step is one fragment deep. The operands are double-buffered, by even and odd steps.
const int STEPS = $Steps;
FragmentA a[2][ROWS];
FragmentB b[2][COLUMNS];

void load_step(int step) {
  ivec2 corner = subgroup_corner();
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    a[step % 2][i] = a_fragment(0, corner.x + i * FRAGMENT_M, step * FRAGMENT_K);
  }
  [[unroll]] for (int j = 0; j < COLUMNS; ++j) {
    b[step % 2][j] = b_fragment(B_START, step * FRAGMENT_K, corner.y + j * FRAGMENT_N);
  }
}

void multiply_rows(int step, int first, int end) {
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    if (i < first || i >= end) continue;
    [[unroll]] for (int j = 0; j < COLUMNS; ++j) {
      sum[i][j] = coopMatMulAdd(a[step % 2][i], b[step % 2][j], sum[i][j]);
    }
  }
}
#else
void multiply() {
  ivec2 corner = subgroup_corner();
  UNROLL for (int k = 0; k < TILE_K; k += FRAGMENT_K) {
    FragmentA a[ROWS];
    [[unroll]] for (int i = 0; i < ROWS; ++i) {
      a[i] = a_fragment(0, corner.x + i * FRAGMENT_M, k);
    }
    [[unroll]] for (int j = 0; j < COLUMNS; ++j) {
      FragmentB b = b_fragment(B_START, k, corner.y + j * FRAGMENT_N);
      [[unroll]] for (int i = 0; i < ROWS; ++i) sum[i][j] = coopMatMulAdd(a[i], b, sum[i][j]);
    }
  }
}
#endif
