// Where this subgroup's tile lies in the workgroup's.
ivec2 midi_corner() {
  const uint ACROSS = TILE_N / MIDI_N;
  return ivec2(gl_SubgroupID / ACROSS * MIDI_M, gl_SubgroupID % ACROSS * MIDI_N);
}

void multiply(int a_start, int b_start) {
  ivec2 corner = midi_corner();
  [[unroll]] for (int k = 0; k < TILE_K; k += FRAGMENT_K) {
    Left a[ROWS];
    [[unroll]] for (int i = 0; i < ROWS; ++i) {
      a[i] = a_fragment(a_start, corner.x + i * FRAGMENT_M, k);
    }
    [[unroll]] for (int j = 0; j < COLUMNS; ++j) {
      Right b = b_fragment(b_start, k, corner.y + j * FRAGMENT_N);
      [[unroll]] for (int i = 0; i < ROWS; ++i) sum[i][j] = coopMatMulAdd(a[i], b, sum[i][j]);
    }
  }
}
