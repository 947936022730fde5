// Segment $S, in which each group takes $Each of the columns in each round. A column past the end is
// moved to the last one, and is not stored.
Index column$S(Index first_column, int j) {
  const bool HAS_EDGE = $Columns % (GROUPS * $Rounds * $Each) != 0;
  return HAS_EDGE ? min(first_column + j, $Columns - 1) : first_column + j;
}

void fetch_block$S(Index first_column, int block) {
  [[unroll]] for (int chunk = 0; chunk < CHUNKS; ++chunk) {
    [[unroll]] for (int j = 0; j < $Each; ++j) {
      fetch_b$S(locate_chunk(column$S(first_column, j), block, chunk), chunk * $Each + j);
    }
  }
}

// Adds the sums of SHUFFLE_SPAN adjacent threads to their part in shared memory, from `first` on.
void keep_sums$S(float sums[$Each][$Products], int first, bool adds) {
  const int COUNT = $Each * $Products;
  float held[$Padded];
  [[unroll]] for (int i = 0; i < $Padded; ++i) {
    held[i] = i < COUNT ? sums[i / $Products % $Each][i % $Products] : 0.0;
  }
  int number = 0;  // Of the sum in held[0].
#if SHUFFLES
  // Two threads each hand the other half of their sums, which takes far fewer shuffles than adding
  // up each sum by itself.
  [[unroll]] for (int bit = 1; bit < SHUFFLE_SPAN; bit *= 2) {
    int kept = $Padded / 2 / bit;
    bool upper = (thread & bit) != 0;
    if (kept == 0) held[0] += subgroupShuffleXor(held[0], uint(bit));
    [[unroll]] for (int i = 0; i < $Padded / 2; ++i) {
      if (i >= kept) continue;
      float given = upper ? held[i] : held[i + kept];
      held[i] = (upper ? held[i + kept] : held[i]) + subgroupShuffleXor(given, uint(bit));
    }
    if (upper) number += kept;
  }
#endif
  if ((thread & (SHUFFLE_SPAN - 1)) >= $Padded) return;
  uint part = uint(thread) / SHUFFLE_SPAN;
  [[unroll]] for (int i = 0; i < max($Padded / SHUFFLE_SPAN, 1); ++i) {
    int slot = first + number + i;
    if (number + i < COUNT) partial_sums[part][slot] = adds ? partial_sums[part][slot] + held[i] : held[i];
  }
}

void run_segment$S(Index tile) {
  const int EACH = $Each, ROUNDS = $Rounds, PRODUCTS = $Products, COLUMNS = EACH * ROUNDS;
  Index first_column = (tile * GROUPS + group) * COLUMNS;
  Position stored = origin();
  stored[COLUMN_AXIS] = tile * GROUPS * COLUMNS + thread;
  bool stores = thread < GROUPS * COLUMNS && stored[COLUMN_AXIS] < $Columns;

  // Every load that can start is in flight before the first barrier.
#if ONE_BLOCK
  fetch_row_block(0);
#endif
  fetch_block$S(first_column, 0);
  if (stores) fetch_store$S(stored, 0);
  run_stages();

  for (int block = 0; block < BLOCKS; ++block) {
#if !ONE_BLOCK
    fetch_row_block(block);
#endif
    float a[CHUNKS][LANES];
#if HAS_BYTES
    ByteRun bytes[CHUNKS];
#endif
    [[unroll]] for (int chunk = 0; chunk < CHUNKS; ++chunk) {
      row_values(locate_chunk(Index(0), block, chunk), chunk, a[chunk]);
#if HAS_BYTES
      bytes[chunk] = to_bytes(a[chunk]);
#endif
    }
    for (int round = 0; round < ROUNDS; ++round) {
      float sums[EACH][PRODUCTS];
      [[unroll]] for (int j = 0; j < EACH; ++j) {
        [[unroll]] for (int p = 0; p < PRODUCTS; ++p) sums[j][p] = 0.0;
        [[unroll]] for (int chunk = 0; chunk < CHUNKS; ++chunk) {
          if (!in_row(block, chunk)) continue;
#if HAS_BYTES
          add_byte_products$S(chunk * EACH + j, bytes[chunk], sums[j]);
#endif
          Position at = locate_chunk(column$S(first_column + round * EACH, j), block, chunk);
          add_products$S(at, chunk * EACH + j, a[chunk], sums[j]);
        }
      }
      bool ends_block = round + 1 == ROUNDS;
      if (!ends_block || block + 1 < BLOCKS) {
        fetch_block$S(first_column + (ends_block ? 0 : (round + 1) * EACH), ends_block ? block + 1 : block);
      }
      keep_sums$S(sums, round * EACH * PRODUCTS, block > 0);
    }
  }

  barrier();
  if (stores) {
    uint first_part = uint(thread) / COLUMNS * PARTS, first_sum = uint(thread) % COLUMNS * PRODUCTS;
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
