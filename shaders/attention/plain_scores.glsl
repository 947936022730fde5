// One block of the product of $q and $k, without matrix units.
void multiply_$k(Position at) {
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    [[unroll]] for (int j = 0; j < KEYS_EACH; ++j) $Scores[i][j] = 0.0;
  }
  [[dont_unroll]] for (at[DEPTH_AXIS] = 0; at[DEPTH_AXIS] < DEPTH; at[DEPTH_AXIS] += DEPTH_STEP) {
    fetch_$q(at);
    fetch_$k(at);
    barrier();
    stage_$q(0);
    stage_$k(K_START);
    barrier();
    UNROLL for (int d = 0; d < DEPTH_STEP / 4; ++d) {
      vec4 q[ROWS];
      [[unroll]] for (int i = 0; i < ROWS; ++i) q[i] = smem[(first_row + i) * $Q_PITCH + d];
      [[unroll]] for (int j = 0; j < KEYS_EACH; ++j) {
        vec4 k = smem[K_START + (j * LANES + lane) * $K_PITCH + d];
        [[unroll]] for (int i = 0; i < ROWS; ++i) {
          [[unroll]] for (int e = 0; e < 4; ++e) $Scores[i][j] = fma(q[i][e], k[e], $Scores[i][j]);
        }
      }
    }
  }
}
