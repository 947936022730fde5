// Sweep $N over one block.
void walk$N(Position at, Index block) {
  Index first = block * BLOCK + member * STEP;
#if FETCHES
  // All loads start before any is used. One past the end repeats the last run, to need no branch.
  [[unroll]] for (int chunk = 0; chunk < CHUNKS; ++chunk) {
    at[RANK - 1] = min(first + chunk * (TEAM * STEP), LENGTH - STEP);
    fetch$N(at, chunk);
  }
#endif
  [[unroll]] for (int chunk = 0; chunk < CHUNKS; ++chunk) {
    at[RANK - 1] = first + chunk * (TEAM * STEP);
    if (at[RANK - 1] < LENGTH) work$N(at, chunk);
  }
}
