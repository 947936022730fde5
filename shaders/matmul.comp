// A tiled product: each block of K is staged in shared memory while the next one is fetched.
void fetch(Work work, Index block) {
  Position at = work.corner;
  at[K_AXIS] = block * TILE_K;
#if A_PACKED
  fetch_a((work.batch * ceil_div(M, TILE_M) + work.tile_row) * ceil_div(K, TILE_K) + block);
#else
  fetch_a(at);
#endif
#if B_PACKED
  fetch_b((work.batch * ceil_div(N, TILE_N) + work.tile_column) * ceil_div(K, TILE_K) + block);
#else
  fetch_b(at);
#endif
}

void run() {
  Work work = find_work();
  clear_sums();
  if (work.first_block < work.end_block) fetch(work, work.first_block);
  int start = 0;
  [[dont_unroll]] for (Index block = work.first_block; block < work.end_block; ++block) {
#if !DOUBLE_BUFFERED
    barrier();
#endif
    stage_a(start);
    stage_b(start + B_START);
    barrier();
    if (block + 1 < work.end_block) fetch(work, block + 1);
    multiply(start, start + B_START);
#if DOUBLE_BUFFERED
    start = STAGE_CHUNKS - start;
#endif
  }
  work.corner[M_AXIS] += midi_corner().x;
  work.corner[N_AXIS] += midi_corner().y;
  finish_sums(work.corner, work.slice);
}
