// Sweep $N over one block.
void walk$N(Position at, Index block) {
  if (LENGTH == 0) return;  // There is no last run to repeat.
  Index first = block * BLOCK + member * STEP;
#if FETCHES
  // Loads run ahead of their use. One past the end repeats the last run, to need no branch.
  const int ahead = $AHEAD;
  [[unroll]] for (int chunk = 0; chunk < ahead; ++chunk) {
    at[RANK - 1] = min(first + chunk * (TEAM * STEP), LENGTH - STEP);
    fetch$N(at, chunk);
  }
#endif
  [[unroll]] for (int chunk = 0; chunk < CHUNKS; ++chunk) {
#if FETCHES
    if (chunk + ahead < CHUNKS) {
      at[RANK - 1] = min(first + (chunk + ahead) * (TEAM * STEP), LENGTH - STEP);
      fetch$N(at, chunk + ahead);
    }
#endif
    at[RANK - 1] = first + chunk * (TEAM * STEP);
    if (at[RANK - 1] < LENGTH) work$N(at, chunk);
  }
}
