// Each thread takes CHUNKS runs of LANES elements from one row. Its runs lie far apart, so that
// adjacent threads access adjacent memory.
void run() {
  Index row_threads = ceil_div(COLUMNS, Index(CHUNKS * LANES));
  Index thread = workgroup * THREADS + Index(gl_LocalInvocationIndex);
  if (thread >= ROWS * row_threads) return;
  Position at = origin();
#if ONE_ROW
  Index row = 0;
#else
  Index row = quotient(thread, row_threads);
  locate_row(at, row);
#endif
  Index first = (thread - row * row_threads) * LANES;
#if PREFETCHES
  // All loads are issued before any is used. One past the end is clamped to the last run, which
  // needs no branch.
  [[unroll]] for (int chunk = 0; chunk < CHUNKS; ++chunk) {
    at[RANK - 1] = min(first + chunk * row_threads * LANES, COLUMNS - LANES);
    prefetch(at, chunk);
  }
#endif
  [[unroll]] for (int chunk = 0; chunk < CHUNKS; ++chunk) {
    at[RANK - 1] = first + chunk * row_threads * LANES;
    if (chunk == 0 || at[RANK - 1] < COLUMNS) compute(at, chunk);
  }
}
