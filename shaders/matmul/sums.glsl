// One thread's sums, in a product without matrix units.
float sum[ROWS][COLUMNS];
#if COMPENSATED
float sum_of_chains[ROWS][COLUMNS];  // `sum` then holds only the current chain of terms.
#endif

void clear_sums() {
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    [[unroll]] for (int j = 0; j < COLUMNS; ++j) sum[i][j] = 0.0;
#if COMPENSATED
    [[unroll]] for (int j = 0; j < COLUMNS; ++j) sum_of_chains[i][j] = 0.0;
#endif
  }
}
#if COMPENSATED

// Call it after each block of K. It ends a chain every CHAIN_BLOCKS blocks.
void after_block(Index block) {
  if (uint(block + 1) % CHAIN_BLOCKS != 0) return;
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    [[unroll]] for (int j = 0; j < COLUMNS; ++j) fold_into(sum_of_chains[i][j], sum[i][j]);
  }
}

// Leaves the whole sums in `sum`.
void finish_sums() {
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    [[unroll]] for (int j = 0; j < COLUMNS; ++j) sum[i][j] += sum_of_chains[i][j];
  }
}
#endif
