// Attention without matrix units. LANES threads share ROWS queries: each takes every LANES-th key
// for the scores, and every LANES-th chunk of the value depth for the sums. Q and K are staged a
// piece of the depth at a time, and V a few keys at a time, so that any depth fits.
const int KEYS_EACH = TILE_KEYS / LANES, VALUE_CHUNKS = (int(VALUE_DEPTH) + 3) / 4;
const int COLUMNS = (VALUE_CHUNKS + LANES - 1) / LANES, WEIGHT_PITCH = $WeightPitch;
shared vec4 weights[$WeightChunks];
shared vec4 exchange[$ExchangeChunks];

int lane, first_row;
float scores[ROWS][KEYS_EACH], row_max[ROWS], total[ROWS];
vec4 sum[ROWS][COLUMNS];
#if COMPENSATED
// What the earlier blocks of keys gave. `total` and `sum` then hold only the current block.
float earlier_total[ROWS];
vec4 earlier_sum[ROWS][COLUMNS];

void fold_block() {
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    fold_into(earlier_total[i], total[i]);
    [[unroll]] for (int c = 0; c < COLUMNS; ++c) {
      [[unroll]] for (int e = 0; e < 4; ++e) fold_into(earlier_sum[i][c][e], sum[i][c][e]);
    }
  }
}
#endif

#if TWO_PRODUCTS
float second_scores[ROWS][KEYS_EACH];

#endif
