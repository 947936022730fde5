// Evaluates $t once for all the workgroups that will read it, and leaves it in the workspace in
// whole tiles of the matrix unit's type.
void run() {
  Index blocks = ceil_div(K, TILE_K), tiles = ceil_div(OUTER, TILE_OUTER);
  Index strip = quotient(workgroup, blocks), batch = quotient(strip, tiles);
  Position corner = origin();
  place_batch(corner, batch);
  corner[OUTER_AXIS] = (strip - batch * tiles) * TILE_OUTER;
  corner[K_AXIS] = (workgroup - strip * blocks) * TILE_K;
  uint64_t start = workspace + (int64_t(workgroup) * (LINES * CHUNKS) + $t_packed_at) * 16;
  [[unroll]] for (int first = 0; first < LINES * CHUNKS; first += THREADS) {
    uint number = first + gl_LocalInvocationIndex;
    if (first + THREADS > LINES * CHUNKS && number >= LINES * CHUNKS) break;
    Position at = corner;
    at[LINE_AXIS] += int(number / CHUNKS);
    at[RUN_AXIS] += int(number % CHUNKS) * 8;
    WriteWords4(start + number * 16).value = $t_chunk(at, 0);
  }
}
