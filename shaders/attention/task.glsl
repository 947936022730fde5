// What one workgroup computes: a tile of queries, over its split's blocks of keys.
struct Task {
  Position corner;
  Index tile_number, slice, first_key, end_key;
};

Task find_task() {
  Index tiles = ceil_div(QUERIES, TILE_QUERIES);
  Index split = quotient(workgroup, tiles * BATCHES), number = workgroup - split * tiles * BATCHES;
  Index batch, tile_number;
#if HIDES_EARLIER_KEYS
  grouped_order(number, BATCHES, tiles, batch, tile_number);
#elif CAUSAL
  // Later queries see more keys. Those tiles go first, from several batch entries at a time, so
  // that no long one is left running alone at the end.
  grouped_order(number, BATCHES, tiles, batch, tile_number);
  tile_number = tiles - 1 - tile_number;
#else
  batch = quotient(number, tiles);
  tile_number = number - batch * tiles;
#endif
  Task task;
  task.corner = origin();
  locate_batch(task.corner, batch);
  task.corner[QUERY_AXIS] = tile_number * TILE_QUERIES;
  task.tile_number = tile_number;
  task.slice = split * BATCHES + batch;
  task.first_key = split * blocks_per_split * TILE_KEYS;
  task.end_key = task.first_key + min(blocks_per_split * TILE_KEYS, KEYS - task.first_key);
#if HIDES_EARLIER_KEYS
  Index first_visible = clamp(task.corner[QUERY_AXIS] - CAUSAL_OFFSET, Index(0), Index(KEYS));
  task.first_key = max(task.first_key, quotient(first_visible, TILE_KEYS) * TILE_KEYS);
#elif CAUSAL
  task.end_key = min(task.end_key, min((tile_number + 1) * TILE_QUERIES, QUERIES) + CAUSAL_OFFSET);
#endif
  return task;
}

bool is_visible(Position at) {
#if HIDES_EARLIER_KEYS
  if (at[QUERY_AXIS] - at[KEY_AXIS] > CAUSAL_OFFSET) return false;
#elif CAUSAL
  if (at[KEY_AXIS] - at[QUERY_AXIS] > CAUSAL_OFFSET) return false;
#endif
  return at[QUERY_AXIS] < QUERIES && at[KEY_AXIS] < KEYS;
}

#if TWO_PRODUCTS
float second_product;  // At the position that is scored next.

void score(Position at, float product, out float value) {
  score_of_both(at, product, second_product, value);
}

#endif
#if TAKES_MAX
float combine(float a, float b) { return maximum(a, b); }

#elif !HAS_VALUES
float combine(float a, float b) { return a + b; }

#endif
// The score hook, or HIDDEN for a position that is masked or past an edge.
float masked_score(Position at, float product) {
  float value = HIDDEN;
#if SCORE_ONLY_LOADS
  // A position past an edge is clamped, scored and discarded. With no branch, the hook's loads
  // overlap.
  Position inside = at;
  inside[QUERY_AXIS] = min(at[QUERY_AXIS], QUERIES - 1);
  inside[KEY_AXIS] = min(at[KEY_AXIS], KEYS - 1);
  score(inside, product, value);
  return is_visible(at) ? value : HIDDEN;
#else
  if (is_visible(at)) score(at, product, value);
  return value;
#endif
}

// Divides one element of a row's weighted sum by the row's total, ready for `write_run`.
float normalized(float sum, float total) {
#if MAY_SPLIT
  if (splits > 1) return magnitude_bits(total) == 0u ? 0.0 : sum / total;
#endif
  return finalize(sum / total, total);
}

// Leaves a split's softmax state for one query in the workspace, for the merge shader.
void save_state(Index slice, Index query, float row_max, float total) {
#if MAY_SPLIT
  if (splits == 1 || query >= QUERIES) return;
  WriteWords2(state_address(slice, query)).value = floatBitsToUint(vec2(row_max, total));
#endif
}
