// Segment $S, in which each group takes $Each of the columns. A column past the end is moved to the
// last one, and is not stored.
Index column$S(Index first_column, int j) {
  return $Columns % (GROUPS * $Each) == 0 ? first_column + j : min(first_column + j, $Columns - 1);
}

void fetch_block$S(Index first_column, int block) {
  [[unroll]] for (int chunk = 0; chunk < CHUNKS; ++chunk) {
    [[unroll]] for (int j = 0; j < $Each; ++j) {
      fetch_b$S(locate_chunk(column$S(first_column, j), block, chunk), chunk * $Each + j);
    }
  }
}

void run_segment$S(Index tile) {
  const int EACH = $Each, PRODUCTS = $Products;
  Index first_column = (tile * GROUPS + group) * EACH;
  Position stored = origin();
  stored[COLUMN_AXIS] = tile * GROUPS * EACH + thread;
  bool stores = thread < GROUPS * EACH && stored[COLUMN_AXIS] < $Columns;

  // Every load that can start is in flight before the first barrier.
#if ONE_BLOCK
  fetch_row_block(0);
#endif
  fetch_block$S(first_column, 0);
  if (stores) fetch_store$S(stored, 0);
  run_stages();

  float sums[EACH][PRODUCTS];
  [[unroll]] for (int j = 0; j < EACH; ++j) {
    [[unroll]] for (int p = 0; p < PRODUCTS; ++p) sums[j][p] = 0.0;
  }
  for (int block = 0; block < BLOCKS; ++block) {
#if !ONE_BLOCK
    fetch_row_block(block);
    if (block > 0) fetch_block$S(first_column, block);
#endif
    [[unroll]] for (int chunk = 0; chunk < CHUNKS; ++chunk) {
      if (!in_row(block, chunk)) continue;
      float a[LANES];
      row_values(locate_chunk(Index(0), block, chunk), chunk, a);
#if HAS_BYTES
      ByteRun bytes = to_bytes(a);
#endif
      [[unroll]] for (int j = 0; j < EACH; ++j) {
        Position at = locate_chunk(column$S(first_column, j), block, chunk);
#if HAS_BYTES
        add_byte_products$S(chunk * EACH + j, bytes, sums[j]);
#endif
        add_products$S(at, chunk * EACH + j, a, sums[j]);
      }
    }
  }

#if SHUFFLES
  [[unroll]] for (uint bit = 1; bit < SHUFFLE_SPAN; bit *= 2) {
    [[unroll]] for (int j = 0; j < EACH; ++j) {
      [[unroll]] for (int p = 0; p < PRODUCTS; ++p) {
        sums[j][p] += subgroupShuffleXor(sums[j][p], bit);
      }
    }
  }
#endif
  if ((thread & (SHUFFLE_SPAN - 1)) == 0) {
    [[unroll]] for (int j = 0; j < EACH; ++j) {
      [[unroll]] for (int p = 0; p < PRODUCTS; ++p) {
        partial_sums[uint(thread) / SHUFFLE_SPAN][j * PRODUCTS + p] = sums[j][p];
      }
    }
  }
  barrier();
  if (stores) {
    uint first_part = uint(thread) / EACH * PARTS, first_sum = uint(thread) % EACH * PRODUCTS;
    float totals[PRODUCTS];
    [[unroll]] for (int p = 0; p < PRODUCTS; ++p) totals[p] = 0.0;
    for (int part = 0; part < PARTS; ++part) {
      [[unroll]] for (int p = 0; p < PRODUCTS; ++p) {
        totals[p] += partial_sums[first_part + part][first_sum + p];
      }
    }
    store$S(stored, 0, totals);
  }
}
