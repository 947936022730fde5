// This thread's share of one block, in pass $N over the row.
void process_block$N(Position at, Index block) {
  if (LENGTH == 0) return;  // An empty row has no chunk to which loads could be clamped.
  Index first = block * BLOCK + group_thread * STEP;
#if PREFETCHES$N
  // Loads are issued ahead of their use. One past the end is clamped to the last chunk, which needs
  // no branch.
  const int ahead = $AHEAD;
  [[unroll]] for (int chunk = 0; chunk < ahead; ++chunk) {
    at[RANK - 1] = min(first + chunk * (GROUP_SIZE * STEP), LENGTH - STEP);
    prefetch$N(at, chunk);
  }
#endif
  [[unroll]] for (int chunk = 0; chunk < CHUNKS; ++chunk) {
#if PREFETCHES$N
    if (chunk + ahead < CHUNKS) {
      at[RANK - 1] = min(first + (chunk + ahead) * (GROUP_SIZE * STEP), LENGTH - STEP);
      prefetch$N(at, chunk + ahead);
    }
#endif
    at[RANK - 1] = first + chunk * (GROUP_SIZE * STEP);
    if (at[RANK - 1] < LENGTH) process_chunk$N(at, chunk);
  }
}
