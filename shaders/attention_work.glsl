// What one workgroup computes: a tile of queries, over its split's blocks of keys.
struct Work {
  Position corner;
  Index tile_number, slice, first_key, end_key;
};

Work find_work() {
  Index tiles = ceil_div(QUERIES, TILE_QUERIES);
  Index split = quotient(workgroup, tiles * BATCHES), number = workgroup - split * tiles * BATCHES;
  Index batch, tile_number;
#if CAUSAL
  // The longest tiles of several batch entries go first, so that none is left running alone.
  banded(number, BATCHES, tiles, batch, tile_number);
  tile_number = tiles - 1 - tile_number;
#else
  batch = quotient(number, tiles);
  tile_number = number - batch * tiles;
#endif
  Work work;
  work.corner = origin();
  place_batch(work.corner, batch);
  work.corner[QUERY_AXIS] = tile_number * TILE_QUERIES;
  work.tile_number = tile_number;
  work.slice = split * BATCHES + batch;
  work.first_key = split * blocks_per_split * TILE_KEYS;
  work.end_key = work.first_key + min(blocks_per_split * TILE_KEYS, KEYS - work.first_key);
#if CAUSAL
  work.end_key = min(work.end_key, min((tile_number + 1) * TILE_QUERIES, QUERIES) + CAUSAL_OFFSET);
#endif
  return work;
}

bool is_visible(Position at) {
#if CAUSAL
  if (at[KEY_AXIS] - at[QUERY_AXIS] > CAUSAL_OFFSET) return false;
#endif
  return at[QUERY_AXIS] < QUERIES && at[KEY_AXIS] < KEYS;
}

float score_or_hidden(Position at, float product) {
  float value = -INF;
#if SCORE_ONLY_LOADS
  // The nearest real place is scored and dropped. Without branches, the hook's loads overlap.
  Position inside = at;
  inside[QUERY_AXIS] = min(at[QUERY_AXIS], QUERIES - 1);
  inside[KEY_AXIS] = min(at[KEY_AXIS], KEYS - 1);
  score(inside, product, value);
  return is_visible(at) ? value : -INF;
#else
  if (is_visible(at)) score(at, product, value);
  return value;
#endif
}

// One element of a row's weighted sum, as `finish` takes it.
float normalized(float sum, float total) {
#if MAY_SPLIT
  if (splits > 1) return magnitude_bits(total) == 0u ? 0.0 : sum / total;
#endif
  return settle(sum / total, total);
}

void save_state(Index slice, Index query, float top, float total) {
#if MAY_SPLIT
  if (splits == 1 || query >= QUERIES) return;
  WriteWords2(state_address(slice, query)).value = floatBitsToUint(vec2(top, total));
#endif
}
