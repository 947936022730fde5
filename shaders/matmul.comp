// A tiled product: each block of K is staged in shared memory while the next one is fetched.
void fetch(Work work, Index step) {
  Index place = M > TILE_M ? work.tile_row + work.tile_column : 0;
  Index count = work.end_block - work.first_block;
  Index block = work.first_block + staggered(step - work.first_block, count, place);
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

void stage() {
  stage_a(0);
  stage_b(B_START);
}

// Fetches that would pass the last block read it again, which costs less than a branch.
void add_blocks(Work work) {
  Index last = work.end_block - 1;
#if PIPELINED
  // A block's fragments are all in registers a step before its products are done. So the next block
  // takes its place in shared memory, and both barriers pass, while the matrix units are busy.
  fetch(work, work.first_block);
  stage();
  fetch(work, min(work.first_block + 1, last));
  barrier();
  load_step(0);
  [[dont_unroll]] for (Index block = work.first_block; block <= last; ++block) {
    [[unroll]] for (int step = 0; step < STEPS - 1; ++step) {
      load_step(step + 1);
      multiply_rows(step, 0, ROWS);
    }
    barrier();
    stage();
    fetch(work, min(block + 2, last));
    multiply_rows(STEPS - 1, 0, ROWS / 2);
    barrier();
    load_step(0);
    multiply_rows(STEPS - 1, ROWS / 2, ROWS);
  }
#elif COMPACT
  [[dont_unroll]] for (Index block = work.first_block; block <= last; ++block) {
    fetch(work, block);
    barrier();
    stage();
    barrier();
    multiply();
  }
#else
  fetch(work, work.first_block);
  [[dont_unroll]] for (Index block = work.first_block; block <= last; ++block) {
    barrier();
    stage();
    barrier();
    fetch(work, min(block + 1, last));
    multiply();
  }
#endif
}

void run() {
  Work work = find_work();
  clear_sums();
  if (work.first_block < work.end_block) add_blocks(work);
  work.corner[M_AXIS] += midi_corner().x;
  work.corner[N_AXIS] += midi_corner().y;
  finish_sums(work.corner, work.slice);
}
