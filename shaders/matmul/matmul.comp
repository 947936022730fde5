// A tiled product: each block of K is staged in shared memory while the next one is fetched.
void fetch(Task task, Index step) {
  Index stagger = M > TILE_M ? task.tile_row + task.tile_column : 0;
  Index count = task.end_block - task.first_block;
  Index block = task.first_block + staggered(step - task.first_block, count, stagger);
  Position at = task.corner;
  at[K_AXIS] = block * TILE_K;
#if A_PACKED
  fetch_a((task.batch * ceil_div(M, TILE_M) + task.tile_row) * ceil_div(K, TILE_K) + block);
#else
  fetch_a(at);
#endif
#if B_PACKED
  fetch_b((task.batch * ceil_div(N, TILE_N) + task.tile_column) * ceil_div(K, TILE_K) + block);
#else
  fetch_b(at);
#endif
}

void stage() {
  stage_a(0);
  stage_b(B_START);
}

// A prefetch past the last block reads that block again, which costs less than a branch.
void add_blocks(Task task) {
  Index last = task.end_block - 1;
#if PIPELINED
  // A block's last fragments are in registers one step before its products are done. So the next
  // block is staged, and both barriers are passed, while the matrix units are still busy.
  fetch(task, task.first_block);
  stage();
  fetch(task, min(task.first_block + 1, last));
  barrier();
  load_step(0);
  [[dont_unroll]] for (Index block = task.first_block; block <= last; ++block) {
    [[unroll]] for (int step = 0; step < STEPS - 1; ++step) {
      load_step(step + 1);
      multiply_rows(step, 0, ROWS);
    }
    barrier();
    stage();
    fetch(task, min(block + 2, last));
    multiply_rows(STEPS - 1, 0, ROWS / 2);
    barrier();
    load_step(0);
    multiply_rows(STEPS - 1, ROWS / 2, ROWS);
  }
#elif COMPACT
  [[dont_unroll]] for (Index block = task.first_block; block <= last; ++block) {
    fetch(task, block);
    barrier();
    stage();
    barrier();
    multiply();
#if COMPENSATED
    after_block(block);
#endif
  }
#else
  fetch(task, task.first_block);
  [[dont_unroll]] for (Index block = task.first_block; block <= last; ++block) {
    barrier();
    stage();
    barrier();
    fetch(task, min(block + 1, last));
    multiply();
#if COMPENSATED
    after_block(block);
#endif
  }
#endif
}

void run() {
  Task task = find_task();
  clear_sums();
#if PIPELINED
  if (K > 0) add_blocks(task);  // No split is empty.
#else
  if (task.first_block < task.end_block) add_blocks(task);
#endif
#if COMPENSATED
  finish_sums();
#endif
  task.corner[M_AXIS] += subgroup_corner().x;
  task.corner[N_AXIS] += subgroup_corner().y;
  epilogue(task.corner, task.slice);
}
