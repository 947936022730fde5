// Stage $S: a $REDUCTION over the row, which each group computes for itself.
$T stage_result$S;
shared $T stage_parts$S[GROUPS * PARTS];

$T combine$S($T a, $T b) { return $COMBINE; }

void run_stage$S() {
  $T value = $IDENTITY;
  for (int block = 0; block < BLOCKS; ++block) {
#if !ONE_BLOCK
    fetch_row_block(block);
#endif
    [[unroll]] for (int chunk = 0; chunk < CHUNKS; ++chunk) {
      if (!in_row(block, chunk)) continue;
      $T terms[LANES];
      stage_terms$S(locate_chunk(Index(0), block, chunk), chunk, terms);
      [[unroll]] for (int e = 1; e < LANES; ++e) terms[0] = combine$S(terms[0], terms[e]);
      value = combine$S(value, terms[0]);
    }
  }
#if SHUFFLES
  [[unroll]] for (uint bit = 1; bit < SHUFFLE_SPAN; bit *= 2) value = combine$S(value, $SHUFFLED);
#endif
  if ((thread & (SHUFFLE_SPAN - 1)) == 0) stage_parts$S[uint(thread) / SHUFFLE_SPAN] = value;
  barrier();
  value = stage_parts$S[group * PARTS];
  for (int part = 1; part < PARTS; ++part) {
    value = combine$S(value, stage_parts$S[group * PARTS + part]);
  }
  stage_result$S = value;
}
