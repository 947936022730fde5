// Evaluates the hook of $t once, for all the workgroups that will read it, and leaves the values in
// the workspace as whole tiles of the matrix unit's type. Each workgroup packs one tile.
void run() {
  Index blocks = ceil_div(K, TILE_K), tiles = ceil_div(OUTER, TILE_OUTER);
  Index outer_tile = quotient(workgroup, blocks), batch = quotient(outer_tile, tiles);
  Position corner = origin();
  locate_batch(corner, batch);
  corner[OUTER_AXIS] = (outer_tile - batch * tiles) * TILE_OUTER;
  corner[K_AXIS] = (workgroup - outer_tile * blocks) * TILE_K;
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
